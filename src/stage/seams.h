#pragma once

#include <ggml.h>

#include <optional>
#include <string>
#include <vector>

namespace baton {

/// Picks one node out of any graph that libllama builds for a slice.
struct NodeMark {
  /// Counting starts at the first node that uses this weight, so that it does not take in parts
  /// of the graph that differ between devices.
  std::string anchor;
  ggml_op op = GGML_OP_NONE;
  /// Empty if the node has only a number for a name, since that changes with the batch.
  std::string name;
  /// How many nodes that match come before it.
  int ordinal = 0;

  /// The embedding lookup.
  static NodeMark lookup();

  bool is_anchor(const ggml_tensor& node) const;
  bool matches(const ggml_tensor& node) const;
  bool operator==(const NodeMark&) const = default;
};

/// True for the node that looks up the batch's token embeddings. It starts every graph.
bool is_embedding_lookup(const ggml_tensor& node);

/// A factor that libllama derives from the number of layers, and the whole model's value of it.
struct Rescale {
  float from = 0;
  float to = 0;

  bool operator==(const Rescale&) const = default;
};

/// How a slice's graph is joined to its neighbours'. The default is that of a whole model.
struct Seams {
  /// The node that is overwritten with the stage's input. Absent: it reads tokens.
  std::optional<NodeMark> entry;
  /// The node that is the stage's output. Absent: it gives logits.
  std::optional<NodeMark> exit;
  /// For every SCALE node.
  std::vector<Rescale> rescales;

  bool operator==(const Seams&) const = default;
};

}  // namespace baton
