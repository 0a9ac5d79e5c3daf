#include "stage/limits.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "stage/device.h"

namespace baton {

ggml_type cache_type(std::string_view name) {
  for (const ggml_type type :
       {GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_F32, GGML_TYPE_Q8_0, GGML_TYPE_Q5_1,
        GGML_TYPE_Q5_0, GGML_TYPE_Q4_1, GGML_TYPE_Q4_0, GGML_TYPE_IQ4_NL}) {
    if (lower_case(name) == ggml_type_name(type)) return type;
  }
  fail(ErrorKind::kInvalidArgument,
       "'{}' is not a KV cache type; use f16, bf16, f32, q8_0, q5_1, q5_0, q4_1, q4_0 or iq4_nl",
       name);
}

llama_context_params context_params(const StageLimits& limits, const ComputeOptions& compute,
                                    bool has_streams) {
  if (limits.sequences < 1 || limits.sequences > StageLimits::kMaxSequences ||
      limits.step_rows < 1 || limits.step_rows > StageLimits::kMaxStepRows || limits.windows < 0 ||
      limits.windows > limits.sequences || limits.context_tokens < 1 ||
      limits.context_tokens >
          StageLimits::kMaxContextTokens / (has_streams ? limits.sequences : 1)) {
    fail(ErrorKind::kInvalidArgument,
         "a stage cannot have {} cells, {} sequences and {} rows a step", limits.context_tokens,
         limits.sequences, limits.step_rows);
  }
  llama_context_params params = llama_context_default_params();
  // libllama reserves a graph with a row for every sequence.
  params.n_batch = params.n_ubatch = std::max(limits.step_rows, limits.sequences);
  params.n_ctx = std::max<std::uint32_t>(limits.context_tokens, params.n_batch);
  // See `allow_sequences`.
  params.n_seq_max = limits.windows > 0 ? limits.windows : limits.sequences;
  if (has_streams) params.n_ctx *= limits.sequences;
  params.kv_unified = !has_streams;
  params.swa_full = !has_streams && limits.windows == 0;
  params.type_k = cache_type(limits.cache_type_k);
  params.type_v = cache_type(limits.cache_type_v);
  // Flash attention would round them to F16.
  if (params.type_k == GGML_TYPE_F32 && params.type_v == GGML_TYPE_F32)
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  params.n_threads = params.n_threads_batch = thread_count(compute);
  params.no_perf = true;
  // The kernels offload by themselves; see kernels/gpu_experts.h.
  params.op_offload = !compute.kernels && compute.op_offload != false;
  return params;
}

}  // namespace baton
