#include "stage/trace.h"

#include <fmt/ranges.h>
#include <ggml-backend.h>

#include <algorithm>
#include <bit>
#include <map>
#include <string_view>
#include <unordered_map>

#include "base/fail.h"
#include "model/model_file.h"
#include "stage/weightless.h"

namespace baton {
namespace {

std::string shape_of(const ggml_tensor& tensor) {
  return fmt::format("{}{}{}", ggml_type_name(tensor.type), tensor.ne, tensor.nb);
}

bool is_input(const ggml_tensor& tensor) {
  return tensor.op == GGML_OP_NONE && (tensor.flags & GGML_TENSOR_FLAG_INPUT) != 0;
}

bool is_weight(const ggml_tensor& tensor) {
  return tensor.op == GGML_OP_NONE && tensor.buffer != nullptr &&
         ggml_backend_buffer_get_usage(tensor.buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

LayerRange spanning(LayerRange a, LayerRange b) {
  if (a.size() == 0 || b.size() == 0) return a.size() == 0 ? b : a;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

class Tracer {
 public:
  Tracer(ggml_cgraph& graph, int first_layer, Trace& trace)
      : nodes_(nodes_of(graph)), first_layer_(first_layer), trace_(trace) {}

  void run() {
    number_inputs();
    for (std::size_t i = 0; i < nodes_.size(); ++i) visit(i);
    std::size_t earliest = earliest_source_.size();
    for (std::size_t i = earliest_source_.size(); i-- > 0;) {
      if (earliest < i) trace_.operations[i].is_bottleneck = false;
      earliest = std::min(earliest, earliest_source_[i]);
    }
  }

 private:
  /// Inputs have no names. They lie in one arena, so their addresses give their order.
  void number_inputs() {
    for (const ggml_tensor* node : nodes_) {
      for (const ggml_tensor* source : node->src) {
        if (source != nullptr && is_input(*source)) input_numbers_[source] = 0;
      }
    }
    if (input_numbers_.size() > InputSet().size())
      fail(ErrorKind::kBadModel, "its graph has too many inputs to be checked");
    for (auto& [input, number] : input_numbers_) {
      number = trace_.inputs.size();
      trace_.inputs.push_back(shape_of(*input));
    }
  }

  void visit(std::size_t index) {
    const ggml_tensor& node = *nodes_[index];
    const bool is_lookup = node.op == GGML_OP_GET_ROWS &&
                           std::string_view(node.src[0]->name).ends_with(kEmbeddingTensor);
    const bool is_live = is_lookup || std::ranges::any_of(node.src, [&](const ggml_tensor* source) {
                           return places_.contains(source);
                         });
    for (const ggml_tensor* source : node.src) {
      if (source == nullptr || !is_weight(*source) || !seen_weights_.insert(source->name).second)
        continue;
      if (is_live) anchor_ = {index, source->name};
    }
    if (!is_live) {
      if (node.op == GGML_OP_SCALE) trace_.other_scales.insert(scale_of(node));
      return;
    }
    // A graph's last layer keeps only the rows that are outputs, which here are all.
    if (!is_lookup && node.op == GGML_OP_GET_ROWS && is_input(*node.src[1])) {
      places_[&node] = places_.at(node.src[0]);
      return;
    }
    if (lookup_ == nullptr) lookup_ = &node;
    const std::size_t place = trace_.operations.size();
    // A second lookup needs the real tokens, as if they had come from the first.
    std::size_t earliest = is_lookup ? 0 : place;
    Operation operation = is_lookup ? Operation{.meaning = "lookup"} : describe(node, earliest);
    if (is_lookup && place > 0) is_cuttable_ = false;
    operation.is_bottleneck = is_cuttable_ && node.type == GGML_TYPE_F32 &&
                              ggml_is_contiguous(&node) && node.ne[0] == lookup_->ne[0] &&
                              ggml_nrows(&node) == ggml_nrows(lookup_);
    if (operation.is_bottleneck) operation.mark = mark(index);
    places_[&node] = place;
    earliest_source_.push_back(earliest);
    trace_.operations.push_back(std::move(operation));
  }

  static float scale_of(const ggml_tensor& node) { return std::bit_cast<float>(node.op_params[0]); }

  /// Lowers `earliest` to the first operation that the node reads.
  Operation describe(const ggml_tensor& node, std::size_t& earliest) {
    Operation result{.meaning = fmt::format("{} {}", ggml_op_name(node.op), shape_of(node))};
    bool is_live = false;
    for (const ggml_tensor* source : node.src) {
      // A cast names itself as its destination.
      if (source == nullptr || source == &node) {
        result.meaning += " -";
      } else if (const auto found = places_.find(source); found != places_.end()) {
        is_live = true;
        earliest = std::min(earliest, found->second);
        result.meaning += fmt::format(" @{}", trace_.operations.size() - found->second);
      } else {
        const Operation& fixed = describe_fixed(*source);
        result.meaning += fmt::format(" {:x}", std::hash<std::string>()(fixed.meaning));
        result.layers = spanning(result.layers, fixed.layers);
        result.inputs |= fixed.inputs;
      }
    }
    if (is_live && node.op == GGML_OP_SCALE) result.scale = scale_of(node);
    result.meaning += fmt::format(" {}", std::span(node.op_params).subspan(result.scale ? 1 : 0));
    return result;
  }

  /// For a tensor that does not depend on the tokens.
  const Operation& describe_fixed(const ggml_tensor& tensor) {
    if (const auto found = fixed_.find(&tensor); found != fixed_.end()) return found->second;
    std::size_t unused = 0;
    Operation result = tensor.op == GGML_OP_NONE ? describe_leaf(tensor) : describe(tensor, unused);
    return fixed_[&tensor] = std::move(result);
  }

  Operation describe_leaf(const ggml_tensor& leaf) const {
    Operation result{.meaning = shape_of(leaf)};
    const std::string_view name = leaf.name;
    if (is_input(leaf)) {
      result.inputs.set(input_numbers_.at(&leaf));
      result.meaning += fmt::format(" input {}", input_numbers_.at(&leaf));
    } else if (const std::optional<int> layer = layer_of(leaf)) {
      result.layers = {first_layer_ + *layer, first_layer_ + *layer + 1};
      const std::string_view role =
          is_weight(leaf) ? name.substr(name.find('.', 4)) : name.substr(0, name.rfind('l'));
      result.meaning += fmt::format(" {} {}", result.layers.begin, role);
    } else if (is_weight(leaf)) {
      result.meaning += name == kEmbeddingTensor ? kOutputTensor : name;
    }
    return result;
  }

  NodeMark mark(std::size_t index) const {
    const std::string_view name = nodes_[index]->name;
    NodeMark found{anchor_.weight, nodes_[index]->op,
                   name.starts_with("node_") ? "" : std::string(name)};
    for (std::size_t i = anchor_.index; i < index; ++i) {
      if (found.matches(*nodes_[i])) ++found.ordinal;
    }
    return found;
  }

  std::span<ggml_tensor* const> nodes_;
  int first_layer_;
  Trace& trace_;
  const ggml_tensor* lookup_ = nullptr;
  bool is_cuttable_ = true;
  std::map<const ggml_tensor*, std::size_t> input_numbers_;
  std::unordered_map<const ggml_tensor*, std::size_t> places_;
  std::unordered_map<const ggml_tensor*, Operation> fixed_;
  std::vector<std::size_t> earliest_source_;
  std::set<std::string> seen_weights_;
  /// The latest operation that was the first to use some weight.
  struct {
    std::size_t index = 0;
    std::string weight;
  } anchor_;
};

}  // namespace

Trace::Trace(ggml_cgraph& graph, int first_layer) { Tracer(graph, first_layer, *this).run(); }

std::optional<std::size_t> Trace::cut_before(int layer) const {
  std::optional<std::size_t> cut;
  bool is_past = false;
  for (std::size_t i = 0; i < operations.size(); ++i) {
    const LayerRange used = operations[i].layers;
    is_past = is_past || used.end > layer;
    if (used.size() > 0 && used.begin < layer) cut.reset();
    if (!is_past && operations[i].is_bottleneck) cut = i;
  }
  return is_past ? cut : std::nullopt;
}

}  // namespace baton
