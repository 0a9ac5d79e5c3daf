#include "stage/cuts/dataflow.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "llama/internals.h"
#include "stage/tensor_roles.h"

namespace baton {
namespace {

void widen(LayerRange& range, LayerRange other) {
  if (other.size() == 0) return;
  if (range.size() == 0) range = other;
  range = {std::min(range.begin, other.begin), std::max(range.end, other.end)};
}

/// ggml's scheduler puts a copy in the place of a source that is on another device.
bool is_copy_of(const ggml_tensor& copy, const ggml_tensor& original) {
  const std::string_view name = original_name(copy);
  const bool is_cut_short = std::strlen(copy.name) == GGML_MAX_NAME - 1;
  return copy.type == original.type && ggml_are_same_shape(&copy, &original) &&
         ggml_are_same_stride(&copy, &original) &&
         (is_cut_short ? std::string_view(original.name).starts_with(name) : original.name == name);
}

}  // namespace

Dataflow::Dataflow(ggml_cgraph& graph) {
  for (ggml_tensor* tensor : tensors_beside(*ggml_graph_node(&graph, 0)))
    nodes_.push_back({tensor});
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    Node& node = nodes_[i];
    if (is_input(*node.tensor)) {
      if (tokens_ == nullptr && std::string_view(node.tensor->name) == "inp_tokens")
        tokens_ = node.tensor;
      // The input for an image's rows comes next. Its name depends on the model.
      node.is_live = i > 0 && nodes_[i - 1].tensor == tokens_;
    }
    node.is_work = is_computed(*node.tensor) && !is_view(*node.tensor);
    if (!node.is_work) continue;
    node.is_live = node.is_lookup = is_lookup(*node.tensor);
    for (const ggml_tensor* source : node.tensor->src) {
      // A cast names itself as its destination.
      if (source != nullptr && source != node.tensor && !node.is_lookup) add_source(i, *source);
    }
  }
}

/// The node of a tensor, or the latest before `before` that it could be a copy of. Nothing for a
/// weight or a cache.
std::optional<std::size_t> Dataflow::find(const ggml_tensor& tensor, std::size_t before) const {
  const auto own = std::ranges::lower_bound(nodes_, &tensor, std::less<>(), &Node::tensor);
  if (own != nodes_.end() && own->tensor == &tensor) return own - nodes_.begin();
  if (std::strchr(tensor.name, '#') == nullptr) return std::nullopt;
  while (before-- > 0) {
    if (is_copy_of(tensor, *nodes_[before].tensor)) return before;
  }
  return std::nullopt;
}

void Dataflow::add_source(std::size_t reader, const ggml_tensor& source) {
  Node& node = nodes_[reader];
  const auto use_memory_of = [&](const ggml_tensor& tensor) {
    if (const auto layer = layer_of(*owner_of(&tensor))) widen(node.layers, {*layer, *layer + 1});
  };
  std::optional<std::size_t> found = find(source, reader);
  use_memory_of(found ? *nodes_[*found].tensor : source);
  while (found && is_view(*nodes_[*found].tensor))
    found = find(*nodes_[*found].tensor->src[0], *found);
  if (!found) return;
  Node& read = nodes_[*found];
  node.sources.push_back(*found);
  read.last_use = reader;
  node.is_live = node.is_live || read.is_live;
  if (!read.is_live) widen(node.layers, read.layers);
}

bool Dataflow::crosses(std::size_t index, std::size_t place) const {
  const Node& node = nodes_[index];
  return node.is_live && (index < place || node.is_lookup) &&
         node.last_use >= std::max(place, index + 1);
}

std::optional<std::size_t> Dataflow::place_before(int layer) const {
  if (layer == 0) return 0;
  std::size_t earliest = 1;
  std::size_t latest = nodes_.size();
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const auto& [begin, end] = nodes_[i].layers;
    if (begin < layer && layer < end) return std::nullopt;
    if (!nodes_[i].is_live || begin == end) continue;
    if (begin < layer) earliest = i + 1;
    if (begin >= layer) latest = std::min(latest, i);
  }
  if (earliest > latest || latest == nodes_.size()) return std::nullopt;

  std::vector<std::size_t> candidates;
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (crosses(i, std::clamp(i + 1, earliest, latest))) candidates.push_back(i);
  }
  // Of equal bytes, the fewest tensors: a device that lacks a fused operation makes a tensor in
  // parts.
  std::pair<std::size_t, int> least(std::numeric_limits<std::size_t>::max(), 0);
  std::size_t best = earliest;
  for (std::size_t place = earliest; place <= latest; ++place) {
    std::pair<std::size_t, int> cost;
    for (const std::size_t i : candidates) {
      if (crosses(i, place)) cost = {cost.first + ggml_nbytes(nodes_[i].tensor), cost.second + 1};
    }
    if (cost < least) std::tie(least, best) = std::pair(cost, place);
  }
  return best;
}

std::vector<ggml_tensor*> Dataflow::live_at(std::size_t place) const {
  std::vector<ggml_tensor*> live;
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (crosses(i, place)) live.push_back(nodes_[i].tensor);
  }
  return live;
}

std::vector<ggml_tensor*> Dataflow::confine(std::size_t from, std::size_t to,
                                            LayerRange layers) const {
  std::vector<ggml_tensor*> given;
  std::vector<bool> is_read(nodes_.size());
  for (std::size_t i = nodes_.size(); i-- > 0;) {
    const Node& node = nodes_[i];
    const bool has_layers = node.layers.size() > 0;
    const bool is_held = layers.begin <= node.layers.begin && node.layers.end <= layers.end;
    const bool is_own = node.is_live ? from <= i && i < to && !node.is_lookup
                                     : is_read[i] || (has_layers && is_held);
    if (!is_own) {
      if (is_read[i]) given.push_back(node.tensor);
      if (node.is_work) node.tensor->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
      continue;
    }
    if (has_layers && !is_held)
      fail(ErrorKind::kInternal, "{} needs a layer that is on another stage", node.tensor->name);
    for (const std::size_t source : node.sources) is_read[source] = true;
  }
  return given;
}

}  // namespace baton
