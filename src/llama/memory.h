#pragma once

// What Baton needs of libllama's KV caches beyond its installed headers. As with internals.h, the
// linker and the self-test check it.

#include <llama.h>

#include <cstddef>
#include <functional>

namespace baton {

/// Some bytes of a cache tensor. It is never a view.
using ExtentVisitor =
    std::function<void(ggml_tensor& cache, std::size_t offset, std::size_t bytes)>;

/// Tells where a sequence lies, in the order in which libllama would save it, and reads nothing.
/// With `only_partial`, libllama leaves out the caches that can be cut back, if it has others.
void visit_extents(llama_context& context, int sequence, bool only_partial,
                   const ExtentVisitor& visit);

/// The two halves of a model's memory. All are null for a layout that is not one of these.
struct MemoryParts {
  /// Has a cell for every token.
  llama_memory_t rows = nullptr;
  /// One of these is the other half.
  llama_memory_t window = nullptr;
  llama_memory_t states = nullptr;
};
MemoryParts memory_parts(llama_context& context);

/// `n_seq_max` sizes a shared window's cache when a context is made, and afterwards only bounds its
/// sequence ids. This raises that bound, in a context that has shared cells and no recurrent state.
void allow_sequences(llama_context& context, int count);

}  // namespace baton
