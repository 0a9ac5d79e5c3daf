#include "stage/tensor_roles.h"

#include <ggml-backend.h>

#include "base/text.h"
#include "llama/internals.h"
#include "model/model_file.h"

namespace baton {
namespace {

/// A cache's name ends in its layer: "cache_k_l3", or "conv_states-3" once a model has renamed it.
std::optional<int> layer_of_cache(std::string_view name) {
  const std::string_view role = name.substr(0, name.find_last_not_of("0123456789") + 1);
  const auto number = parse_integer(name.substr(role.size()));
  const bool is_layer =
      number && *number < kMaxLayers && (role.ends_with("_l") || role.ends_with('-'));
  return is_layer ? std::optional<int>(*number) : std::nullopt;
}

/// Of the tensors that outlive a graph, its weights or the rest.
std::set<ggml_tensor*> leaves_used(ggml_cgraph& graph, bool are_weights) {
  std::set<ggml_tensor*> leaves;
  for (const ggml_tensor* node : nodes_of(graph)) {
    for (ggml_tensor* source : node->src) {
      if (source != nullptr && source->view_src != nullptr) source = source->view_src;
      if (is_computed(*node) && source != nullptr && source->op == GGML_OP_NONE &&
          source->buffer != nullptr &&
          (ggml_backend_buffer_get_usage(source->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS) ==
              are_weights) {
        leaves.insert(source);
      }
    }
  }
  return leaves;
}

}  // namespace

std::string_view original_name(const ggml_tensor& tensor) {
  // A copy is called "device#name#number".
  std::string_view name = tensor.name;
  name.remove_prefix(name.find('#') + 1);
  return name.substr(0, name.find('#'));
}

bool is_lookup(const ggml_tensor& node) {
  return node.op == GGML_OP_GET_ROWS && node.src[0]->op == GGML_OP_NONE &&
         is_token_table(original_name(*node.src[0]));
}

std::optional<int> layer_of(const ggml_tensor& tensor) {
  if (tensor.op != GGML_OP_NONE || is_input(tensor)) return std::nullopt;
  const std::string_view name = original_name(tensor);
  return name.starts_with("blk.") ? layer_of_weight(name) : layer_of_cache(name);
}

std::set<ggml_tensor*> weights_used(ggml_cgraph& graph) { return leaves_used(graph, true); }

std::set<ggml_tensor*> caches_used(ggml_cgraph& graph) { return leaves_used(graph, false); }

}  // namespace baton
