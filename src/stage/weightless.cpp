#include "stage/weightless.h"

#include <string_view>

#include "base/fail.h"
#include "base/text.h"
#include "model/llama_runtime.h"
#include "model/model_file.h"
#include "stage/llama_private.h"
#include "stage/slice_loader.h"

namespace baton {

llama_model_ptr load_weightless(const ByteSource& source) {
  llama_model_params params = cpu_model_params();
  params.no_alloc = true;
  return load_model(source, params);
}

ggml_cgraph& build_graph(llama_context& context, BatchShape shape) {
  const LlamaGuard guard;
  ggml_cgraph* const graph =
      llama_graph_reserve(&context, shape.rows, shape.sequences, shape.outputs);
  if (graph == nullptr) throw Error(ErrorKind::kBadModel, guard.reason());
  return *graph;
}

std::span<ggml_tensor* const> nodes_of(ggml_cgraph& graph) {
  return {ggml_graph_nodes(&graph), static_cast<std::size_t>(ggml_graph_n_nodes(&graph))};
}

CacheKind cache_kind(const ggml_tensor& tensor) {
  const std::string_view name = tensor.name;
  if (tensor.op != GGML_OP_NONE || !name.starts_with("cache_")) return CacheKind::kNone;
  const bool is_state = name.starts_with("cache_r_") || name.starts_with("cache_s_");
  return is_state ? CacheKind::kState : CacheKind::kCells;
}

std::set<const ggml_tensor*> caches_of(ggml_cgraph& graph) {
  std::set<const ggml_tensor*> caches;
  for (const ggml_tensor* node : nodes_of(graph)) {
    if (node->view_src != nullptr && cache_kind(*node->view_src) != CacheKind::kNone)
      caches.insert(node->view_src);
  }
  return caches;
}

std::optional<int> layer_of(const ggml_tensor& tensor) {
  if (tensor.op != GGML_OP_NONE) return std::nullopt;
  if (cache_kind(tensor) == CacheKind::kNone) return StoredTensor{.info = &tensor}.layer();
  const std::string_view name = tensor.name;
  const auto number = parse_integer(name.substr(name.rfind('l') + 1));
  return number ? std::optional(static_cast<int>(*number)) : std::nullopt;
}

}  // namespace baton
