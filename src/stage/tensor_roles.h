#pragma once

// What the tensors of libllama's graphs are.

#include <ggml.h>

#include <optional>
#include <set>
#include <string_view>

#include "llama/nodes.h"

namespace baton {

/// Flags that Baton gives tensors, beside ggml's own. A graph's nodes keep them while it is reused.
enum TensorMark : int {
  /// A partial sum that the members of a group add up.
  kSummed = 1 << 23,
  /// A weight whose rows are not all on this stage.
  kAbsent = 1 << 24,
  /// Not computed: Baton writes its value.
  kGiven = 1 << 25,
  /// Baton reads its value.
  kTaken = 1 << 26,
  /// The node's graph has been prepared.
  kPrepared = 1 << 27,
  /// For `CacheWrites`: it has seen the graph that starts with this node; the node gives tokens
  /// their cells in a cache; it would be computed if the graph were not blank.
  kScanned = 1 << 28,
  kTakesCells = 1 << 29,
  kSuspended = 1 << 30,
};

inline bool is_input(const ggml_tensor& tensor) {
  return tensor.op == GGML_OP_NONE && (tensor.flags & GGML_TENSOR_FLAG_INPUT) != 0;
}

/// The name of the tensor, or of the one that ggml copied to make it, for another device.
std::string_view original_name(const ggml_tensor& tensor);

/// Whether the node looks rows up in one of the tables that `is_token_table` names.
bool is_lookup(const ggml_tensor& node);

/// The layer to which a weight, a KV cache or a recurrent state belongs.
std::optional<int> layer_of(const ggml_tensor& tensor);

/// The weights, and the KV caches and recurrent states, that the computed nodes of a graph from
/// `build_graph` use.
std::set<ggml_tensor*> weights_used(ggml_cgraph& graph);
std::set<ggml_tensor*> caches_used(ggml_cgraph& graph);

}  // namespace baton
