#include "stage/survey.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "base/types.h"
#include "kernels/kernels.h"
#include "llama/internals.h"
#include "llama/memory.h"
#include "llama/versions.h"
#include "stage/slice_loader.h"
#include "stage/tensor_roles.h"

namespace baton {
namespace {

constexpr int kSurveyCells = 512;

bool uses_weight(ggml_cgraph& graph, std::string_view part_of_name) {
  return std::ranges::any_of(weights_used(graph), [&](const ggml_tensor* weight) {
    return std::string_view(weight->name).find(part_of_name) != std::string_view::npos;
  });
}

/// Whether a second sequence changes more than the size of the recurrent states.
bool needs_streams(llama_model& model, llama_context_params params, ggml_cgraph& alone) {
  params.n_batch = params.n_ubatch = params.n_seq_max = 2;
  const llama_context_ptr context = make_context(model, params);
  ggml_cgraph& shared = build_graph(*context, {2, 2, 2});
  return weights_used(shared) != weights_used(alone) ||
         std::ranges::any_of(caches_used(shared),
                             [](const ggml_tensor* cache) { return cache->ne[2] > 1; });
}

/// Whether the model leaves weights unused without it.
bool needs_flash_attention(llama_model& model, llama_context_params params) {
  const auto weights_with = [&](llama_flash_attn_type type) {
    params.flash_attn_type = type;
    return weights_used(build_graph(*make_context(model, params), {}));
  };
  return weights_with(LLAMA_FLASH_ATTN_TYPE_DISABLED) != weights_with(LLAMA_FLASH_ATTN_TYPE_AUTO);
}

/// libllama throws if it has no graph for the layer, or the file lacks the weights.
void survey_predictor(llama_model& model, llama_context_params params, Survey& survey) try {
  const llama_context_ptr trunk = make_context(model, params);
  keep_last_states(*trunk, false);
  const ggml_tensor* const state = last_state_node(build_graph(*trunk, {}));
  if (state == nullptr) return;
  survey.last_state_width = static_cast<int>(ggml_nelements(state));
  params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
  const llama_context_ptr layer = make_context(model, params);
  ggml_cgraph& graph = build_graph(*layer, {});
  // For some architectures libllama builds the main graph once more.
  survey.has_prediction_layer = uses_weight(graph, ".nextn.");
  if (survey.has_prediction_layer) survey.packable_weights.merge(kernels::packable_weights(graph));
} catch (const Error& error) {
  log::write(log::Level::kDebug, error.what());
}

}  // namespace

int most_streams(const ByteSource& slice, StageLimits limits) {
  const LlamaGuard guard;
  const llama_model_ptr model = SliceLoader(slice).load();
  limits.context_tokens = kSurveyCells;
  for (; limits.sequences > 1; limits.sequences -= divide_up(limits.sequences, 8)) {
    try {
      make_context(*model, context_params(limits, {.threads = 1}, true));
      break;
    } catch (const Error& error) {
      log::write(log::Level::kDebug, error.what());
    }
  }
  return limits.sequences;
}

Survey survey_slice(const ByteSource& slice, llama_context_params params, bool predicts) {
  const LlamaGuard guard;
  const llama_model_ptr model = SliceLoader(slice).load(cpu_model_params(), predicts);
  if (!llama_model_has_decoder(model.get()) || llama_model_is_diffusion(model.get())) {
    fail(ErrorKind::kBadModel, "diffusion models and T5's encoder alone are not supported");
  }

  params.n_ctx = kSurveyCells;
  params.n_batch = params.n_ubatch = params.n_seq_max = 1;
  params.kv_unified = params.swa_full = true;
  if (params.flash_attn_type == LLAMA_FLASH_ATTN_TYPE_DISABLED &&
      needs_flash_attention(*model, params)) {
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_AUTO;
  }
  const llama_context_ptr context = make_context(*model, params);
  Survey survey{.flash_attention = params.flash_attn_type,
                .has_encoder = llama_model_has_encoder(model.get()),
                .pools = llama_pooling_type(context.get()) != LLAMA_POOLING_TYPE_NONE};
  if (llama_get_memory(context.get()) == nullptr && !survey.pools) {
    fail(ErrorKind::kBadModel, "it embeds, but does not say how; give --pooling");
  }
  ggml_cgraph& graph = build_graph(*context, {});
  survey.packable_weights = kernels::packable_weights(graph);
  // libllama builds only the decoder's graph on request. The encoder uses its weights alike.
  for (const std::string& name : std::set(survey.packable_weights)) {
    if (name.starts_with("dec.")) survey.packable_weights.insert("enc." + name.substr(4));
  }
  survey.has_indexer = uses_weight(graph, ".index");
  survey.has_streams = !survey.pools && needs_streams(*model, params, graph);
  // An image's grid has more cells than positions, and a window is counted in those.
  if (!survey.pools && !survey.has_streams && !has_position_axes(*model) &&
      memory_parts(*context).window != nullptr) {
    survey.window = llama_model_n_swa(model.get());
  }
  for (const ggml_tensor* cache : caches_used(graph)) {
    survey.window_bytes += cache->nb[1] * survey.window;
    if (cache->ne[1] != kSurveyCells) {
      survey.state_bytes += ggml_nbytes(cache);
    } else if (survey.has_streams) {
      survey.stream_cell_bytes += cache->nb[1];
    }
  }
  survey.can_truncate = survey.state_bytes == 0 && !llama_model_is_recurrent(model.get()) &&
                        !llama_model_is_hybrid(model.get()) && llama_model_n_swa(model.get()) == 0;
  if (predicts) survey_predictor(*model, params, survey);
  return survey;
}

}  // namespace baton
