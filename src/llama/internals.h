#pragma once

// What Baton needs of llama.cpp beyond its installed headers: functions that it exports all the
// same, and how ggml lays tensors out in a context. The linker checks the first, and the self-test
// the second.

#include <llama.h>

#include <span>
#include <vector>

/// Reads an image's size from its header, as libmtmd's decoder would. 0 if it cannot.
extern "C" int stbi_info_from_memory(const unsigned char* bytes, int count, int* width, int* height,
                                     int* channels);

namespace baton {

struct BatchShape {
  int rows = 1;
  int sequences = 1;
  int outputs = 1;
};

/// The graph for such a batch over a full KV cache, valid until the context's next graph. It is not
/// computed, but gets its working memory. Throws `kBadModel` with the reason.
ggml_cgraph& build_graph(llama_context& context, BatchShape shape);

/// The same for a row of every sequence, with as few logits as may be.
ggml_cgraph& build_step_graph(llama_context& context);

/// Allocates the working memory of a context whose model was loaded without weights, which libllama
/// only measures. Call before the first batch, and after any change to the context's settings.
/// It has room for the logits of `outputs` rows, or with 0 of all, and grows for a batch with more.
void reserve_working_memory(llama_context& context, int outputs = 0);

/// Carries out the copies that `llama_memory_seq_cp` has put off until the next batch. A change to
/// their source before then would be copied too.
void finish_copies(llama_context& context);

/// A tensor that serves in two places may be there twice, under one name.
std::vector<ggml_tensor*> weights_of(const llama_model& model);

std::span<ggml_tensor* const> nodes_of(ggml_cgraph& graph);

/// All the tensors of the ggml context that holds `tensor`, in the order of their making, which is
/// that of their addresses.
std::vector<ggml_tensor*> tensors_beside(const ggml_tensor& tensor);

/// The graph that libllama built `node` for, or null if it is a node that ggml added.
ggml_cgraph* graph_of(const ggml_tensor& node);

}  // namespace baton
