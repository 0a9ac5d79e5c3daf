#include "stage/survey.h"

#include <array>
#include <span>
#include <string_view>

#include "base/fail.h"
#include "kernels/kernels.h"
#include "model/llama_runtime.h"
#include "model/model_file.h"
#include "stage/llama_private.h"
#include "stage/slice_loader.h"

namespace baton {
namespace {

using Nodes = std::span<ggml_tensor* const>;

NodeMark mark(Nodes nodes, const ggml_tensor& wanted) {
  const std::string_view name = wanted.name;
  NodeMark found{wanted.op, name.starts_with("node_") ? "" : std::string(name)};
  for (const ggml_tensor* node : nodes) {
    if (node == &wanted) break;
    if (found.matches(*node)) ++found.ordinal;
  }
  return found;
}

/// Marks the input of the norm that is scaled by `weight`.
std::optional<NodeMark> mark_norm_input(Nodes nodes, std::string_view weight) {
  for (const ggml_tensor* node : nodes) {
    if (node->op != GGML_OP_MUL || node->src[1]->name != weight) continue;
    const ggml_tensor& norm = *node->src[0];
    if (norm.op == GGML_OP_RMS_NORM || norm.op == GGML_OP_NORM) return mark(nodes, *norm.src[0]);
  }
  return std::nullopt;
}

std::uint64_t recurrent_state_bytes(Nodes nodes) {
  std::set<const ggml_tensor*> states;
  for (const ggml_tensor* node : nodes) {
    const std::string_view name = node->view_src == nullptr ? "" : node->view_src->name;
    if (name.starts_with("cache_r_") || name.starts_with("cache_s_")) states.insert(node->view_src);
  }
  std::uint64_t bytes = 0;
  for (const ggml_tensor* state : states) bytes += ggml_nbytes(state);
  return bytes;
}

}  // namespace

bool NodeMark::matches(const ggml_tensor& node) const {
  return kernels::original_op(node) == op && (name.empty() || name == node.name);
}

bool is_embedding_lookup(const ggml_tensor& node) {
  return kernels::original_op(node) == GGML_OP_GET_ROWS && node.src[0]->name == kEmbeddingTensor;
}

Survey survey_slice(const ByteSource& slice, llama_context_params params, bool predicts) {
  const LlamaGuard guard;
  std::array<ggml_backend_dev_t, 1> no_devices{};
  llama_model_params model_params = llama_model_default_params();
  model_params.devices = no_devices.data();
  model_params.no_alloc = true;
  model_params.use_extra_bufts = false;
  const llama_model_ptr model = load_model(slice, model_params);
  if (llama_model_has_encoder(model.get()) || llama_model_is_diffusion(model.get())) {
    fail(ErrorKind::kBadModel, "encoder-decoder and diffusion models are not supported");
  }

  params.n_ctx = 256;
  params.n_batch = params.n_ubatch = params.n_seq_max = 1;
  const llama_context_ptr context = make_context(*model, params);
  if (llama_get_memory(context.get()) == nullptr) {
    fail(ErrorKind::kBadModel, "it is an embedding model, which cannot generate text");
  }
  const auto graph_of = [&](const llama_context_ptr& owner) {
    ggml_cgraph* const graph = llama_graph_reserve(owner.get(), 1, 1, 1);
    if (graph == nullptr) throw Error(ErrorKind::kBadModel, guard.reason());
    return graph;
  };
  ggml_cgraph* const graph = graph_of(context);
  const Nodes nodes(ggml_graph_nodes(graph), static_cast<std::size_t>(ggml_graph_n_nodes(graph)));
  Survey survey{mark_norm_input(nodes, "blk.0.attn_norm.weight"),
                mark_norm_input(nodes, "output_norm.weight"),
                std::nullopt,
                kernels::packable_weights(*graph),
                !llama_model_is_recurrent(model.get()) && !llama_model_is_hybrid(model.get()) &&
                    llama_model_n_swa(model.get()) == 0,
                recurrent_state_bytes(nodes)};
  if (!predicts) return survey;
  const ggml_tensor* const state =
      ggml_graph_get_tensor(graph, std::string(kLastStateNode).c_str());
  if (state == nullptr) fail(ErrorKind::kBadModel, "its prediction layer has no input");
  survey.last_state = mark(nodes, *state);
  params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
  survey.packable_weights.merge(kernels::packable_weights(*graph_of(make_context(*model, params))));
  return survey;
}

}  // namespace baton
