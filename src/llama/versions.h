#pragma once

// Every difference between the versions of llama.cpp that Baton builds on. cmake/llama.cmake finds
// out the few that the headers do not show.

#include <llama-cpp.h>
#include <mtmd.h>

#include <span>
#include <string_view>

namespace baton {

/// The llama.cpp that this program was built on, such as "b9222" or "0.7.0 (b11669)".
std::string_view llama_build();

/// Starts llama.cpp with its back ends. Throws `kInternal` if the library that was loaded is not
/// the one that was built on, since their structures differ.
void init_llama();

/// Makes libllama neither read nor allocate a model's weights, nor its contexts' KV caches. It
/// knows of the prediction layers only if `predicts`.
void load_no_weights(llama_model_params& params, bool predicts);

/// Makes a context keep the last hidden states, which are a prediction layer's input: those of
/// every row, or only of the rows that give logits.
void keep_last_states(llama_context& context, bool only_outputs);
/// The last layer's state for one row, after a batch of one sequence.
const float* last_state(llama_context& context, int row);
/// The node of the main graph that holds them, or null.
ggml_tensor* last_state_node(ggml_cgraph& graph);
/// Lets an assistant's context read the KV cache of `trunk`, in the versions that know assistants.
void share_cache(llama_context_params& params, llama_context& trunk);

llama_sampler* make_penalties(int vocabulary_size, int window, float repeat, float frequency,
                              float presence);
llama_sampler* make_dry(const llama_vocab& vocabulary, int window, float multiplier, float base,
                        int allowed_length, std::span<const char*> breakers);

/// Null if the bytes are not an image.
mtmd::bitmap_ptr decode_image(mtmd_context& context, std::string_view file);
/// A prompt that is one image, for `mtmd_tokenize`.
mtmd_input_text image_prompt();

}  // namespace baton
