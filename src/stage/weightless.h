#pragma once

#include <llama-cpp.h>

#include <optional>
#include <set>
#include <span>

#include "base/file.h"

namespace baton {

/// Loads a model on the CPU without reading or allocating its weights. Its graphs can be built,
/// but not computed. Throws `kBadModel` with the reason.
llama_model_ptr load_weightless(const ByteSource& source);

struct BatchShape {
  int rows = 1;
  int sequences = 1;
  int outputs = 1;
};

/// Valid until the context's next graph.
ggml_cgraph& build_graph(llama_context& context, BatchShape shape);

std::span<ggml_tensor* const> nodes_of(ggml_cgraph& graph);

/// The layer to which a weight, a KV cache or a recurrent state belongs.
std::optional<int> layer_of(const ggml_tensor& tensor);

enum class CacheKind { kNone, kCells, kState };
CacheKind cache_kind(const ggml_tensor& tensor);

/// The KV caches and recurrent states that the graph uses.
std::set<const ggml_tensor*> caches_of(ggml_cgraph& graph);

}  // namespace baton
