#include "llama/versions.h"

#include <mtmd-helper.h>

#include <cstring>
#include <type_traits>

#include "base/fail.h"

// libllama exports these, but installs no header for them.
void llama_set_embeddings_nextn(llama_context* context, bool is_on, bool only_outputs);
void llama_set_embeddings_pre_norm(llama_context* context, bool is_on, bool only_outputs);
float* llama_get_embeddings_nextn_ith(llama_context* context, std::int32_t row);
float* llama_get_embeddings_pre_norm_ith(llama_context* context, std::int32_t row);

// Each difference is asked about in a template, so that only the branch that applies is compiled.

namespace baton {
namespace {

#ifdef BATON_LLAMA_HAS_NEXTN
constexpr auto kSetLastStates = &llama_set_embeddings_nextn;
constexpr auto kGetLastState = &llama_get_embeddings_nextn_ith;
constexpr const char* kLastStateName = "h_nextn";
#else
constexpr auto kSetLastStates = &llama_set_embeddings_pre_norm;
constexpr auto kGetLastState = &llama_get_embeddings_pre_norm_ith;
constexpr const char* kLastStateName = "h_pre_norm";
#endif

void set_loading(auto& params, bool predicts) {
  if constexpr (requires { params.load_mode; }) {
    params.load_mode = decltype(params.load_mode)::LLAMA_LOAD_MODE_NONE;
  } else {
    params.use_mmap = params.use_direct_io = false;
  }
  if constexpr (requires { params.lazy_mode; })
    params.lazy_mode = decltype(params.lazy_mode)::LLAMA_LAZY_MODE_OFF;
  if constexpr (requires { params.load_mtp; }) params.load_mtp = predicts;
}

llama_sampler* call_penalties(auto* make, int vocabulary_size, auto... settings) {
  if constexpr (requires { make(vocabulary_size, settings...); }) {
    return make(vocabulary_size, settings...);
  } else {
    return make(settings...);
  }
}

llama_sampler* call_dry(auto* make, const llama_vocab* vocabulary, int window, auto... settings) {
  if constexpr (requires { make(vocabulary, window, settings...); }) {
    return make(vocabulary, window, settings...);
  } else {
    return make(vocabulary, settings...);
  }
}

/// Later versions take a flag for placeholders, and then options that only videos use. Their
/// zeros ask for neither.
template <typename Result, typename Context, typename... More>
mtmd_bitmap* call_decoder(Result (*decode)(Context*, const unsigned char*, std::size_t, More...),
                          mtmd_context& context, std::string_view file) {
  const Result result =
      decode(&context, reinterpret_cast<const unsigned char*>(file.data()), file.size(), More{}...);
  if constexpr (std::is_pointer_v<Result>) {
    return result;
  } else {
    return result.bitmap;
  }
}

void set_length(auto& prompt) {
  if constexpr (requires { prompt.text_len; }) prompt.text_len = std::strlen(prompt.text);
}

void set_other_context(auto& params, llama_context* other) {
  if constexpr (requires { params.ctx_other; }) params.ctx_other = other;
}

}  // namespace

std::string_view llama_build() { return BATON_LLAMA_NAME; }

void init_llama() {
  if (std::string_view(ggml_version()) != BATON_GGML_VERSION) {
    fail(ErrorKind::kInternal,
         "Baton was built on llama.cpp {} with ggml {}, but has been started with ggml {}; build "
         "it again",
         llama_build(), BATON_GGML_VERSION, ggml_version());
  }
#ifdef BATON_GGML_BACKENDS
  // Left to itself, ggml looks beside the program and in the working folder.
  if (ggml_backend_reg_count() == 0) ggml_backend_load_all_from_path(BATON_GGML_BACKENDS);
#endif
  llama_backend_init();
}

void load_no_weights(llama_model_params& params, bool predicts) {
  params.no_alloc = true;
  set_loading(params, predicts);
}

void keep_last_states(llama_context& context, bool only_outputs) {
  kSetLastStates(&context, true, only_outputs);
}

const float* last_state(llama_context& context, int row) {
  const float* const state = kGetLastState(&context, row);
  if (state == nullptr) fail(ErrorKind::kBadModel, "the model gives no last hidden state");
  return state;
}

ggml_tensor* last_state_node(ggml_cgraph& graph) {
  return ggml_graph_get_tensor(&graph, kLastStateName);
}

void share_cache(llama_context_params& params, llama_context& trunk) {
  set_other_context(params, &trunk);
}

llama_sampler* make_penalties(int vocabulary_size, int window, float repeat, float frequency,
                              float presence) {
  return call_penalties(&llama_sampler_init_penalties, vocabulary_size, window, repeat, frequency,
                        presence);
}

llama_sampler* make_dry(const llama_vocab& vocabulary, int window, float multiplier, float base,
                        int allowed_length, std::span<const char*> breakers) {
  return call_dry(&llama_sampler_init_dry, &vocabulary, window, multiplier, base, allowed_length,
                  window, breakers.data(), breakers.size());
}

mtmd::bitmap_ptr decode_image(mtmd_context& context, std::string_view file) {
  return mtmd::bitmap_ptr(call_decoder(&mtmd_helper_bitmap_init_from_buf, context, file));
}

mtmd_input_text image_prompt() {
  mtmd_input_text prompt{};
  prompt.text = mtmd_default_marker();
  prompt.parse_special = true;
  set_length(prompt);
  return prompt;
}

}  // namespace baton
