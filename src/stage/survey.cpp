#include "stage/survey.h"

#include "base/fail.h"
#include "kernels/kernels.h"
#include "model/llama_runtime.h"
#include "model/model_file.h"
#include "stage/slice_loader.h"
#include "stage/weightless.h"

namespace baton {
namespace {

std::uint64_t recurrent_state_bytes(ggml_cgraph& graph) {
  std::uint64_t bytes = 0;
  for (const ggml_tensor* cache : caches_of(graph)) {
    if (cache_kind(*cache) == CacheKind::kState) bytes += ggml_nbytes(cache);
  }
  return bytes;
}

}  // namespace

Survey survey_slice(const ByteSource& slice, llama_context_params params, bool predicts) {
  const LlamaGuard guard;
  const llama_model_ptr model = load_weightless(slice);
  if (!llama_model_has_decoder(model.get()) || llama_model_is_diffusion(model.get())) {
    fail(ErrorKind::kBadModel, "diffusion models and T5's encoder alone are not supported");
  }

  params.n_ctx = 256;
  params.n_batch = params.n_ubatch = params.n_seq_max = 1;
  const llama_context_ptr context = make_context(*model, params);
  const bool pools = llama_pooling_type(context.get()) != LLAMA_POOLING_TYPE_NONE;
  if (llama_get_memory(context.get()) == nullptr && !pools) {
    fail(ErrorKind::kBadModel, "it embeds, but does not say how; give --pooling");
  }
  ggml_cgraph& graph = build_graph(*context, {});
  Survey survey{std::nullopt,
                kernels::packable_weights(graph),
                !llama_model_is_recurrent(model.get()) && !llama_model_is_hybrid(model.get()) &&
                    llama_model_n_swa(model.get()) == 0,
                recurrent_state_bytes(graph),
                llama_model_has_encoder(model.get()),
                pools};
  // libllama builds only the decoder's graph on request. The encoder uses its weights alike.
  for (const std::string& name : std::set(survey.packable_weights)) {
    if (name.starts_with("dec.")) survey.packable_weights.insert("enc." + name.substr(4));
  }
  if (!predicts) return survey;
  const ggml_tensor* const state =
      ggml_graph_get_tensor(&graph, std::string(kLastStateNode).c_str());
  if (state == nullptr) fail(ErrorKind::kBadModel, "its prediction layer has no input");
  survey.last_state = NodeMark{std::string(kEmbeddingTensor), state->op, state->name, 0};
  params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
  survey.packable_weights.merge(
      kernels::packable_weights(build_graph(*make_context(*model, params), {})));
  return survey;
}

}  // namespace baton
