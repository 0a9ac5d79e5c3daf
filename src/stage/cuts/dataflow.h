#pragma once

#include <ggml.h>

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "base/types.h"

namespace baton {

/// Which tensors of a whole model's graph depend on the tokens, and on which layers. It is valid
/// while the graph is.
///
/// Tensors are taken in the order in which libllama made them, which is layer by layer on every
/// device. A *place* is a point in that order: place N comes before tensor N.
class Dataflow {
 public:
  struct Node {
    ggml_tensor* tensor = nullptr;
    /// The nodes that it reads, seen through views, which compute nothing.
    std::vector<std::size_t> sources;
    /// The layers whose weights or caches it uses, itself or through nodes that are not live.
    LayerRange layers;
    /// The node is computed, and is not a view.
    bool is_work = false;
    /// The node depends on the batch's tokens or embeddings.
    bool is_live = false;
    /// Only the head can look its rows up, so it crosses every cut before its last use.
    bool is_lookup = false;
    /// The last node that reads it, or 0.
    std::size_t last_use = 0;
  };

  /// The graph must be as libllama and ggml's scheduler left it.
  explicit Dataflow(ggml_cgraph& graph);

  std::span<const Node> nodes() const { return nodes_; }
  /// The input with the batch's token ids. Null if the model does not look them up as they are.
  ggml_tensor* tokens() const { return tokens_; }

  /// The place between the layers before `layer` and the rest where the fewest bytes are live.
  /// Nothing if the two share a weight or a cache. It is 0 for layer 0.
  std::optional<std::size_t> place_before(int layer) const;
  /// The tensors that must cross a cut at that place.
  std::vector<ggml_tensor*> live_at(std::size_t place) const;

  /// Keeps ggml from computing any node but the live ones between two places, and what they and the
  /// caches of `layers` need. Returns the live tensors that those read but do not compute.
  std::vector<ggml_tensor*> confine(std::size_t from, std::size_t to, LayerRange layers) const;

 private:
  std::optional<std::size_t> find(const ggml_tensor& tensor, std::size_t before) const;
  void add_source(std::size_t reader, const ggml_tensor& source);
  bool crosses(std::size_t index, std::size_t place) const;

  std::vector<Node> nodes_;
  ggml_tensor* tokens_ = nullptr;
};

}  // namespace baton
