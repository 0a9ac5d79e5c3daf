#pragma once

#include <ggml-cpp.h>
#include <llama-cpp.h>

#include <cstdint>
#include <vector>

#include "base/file.h"
#include "llama/runtime.h"

namespace baton {

/// A slice (see model/slice.h) whose header has been read. Its bytes must outlive it.
class SliceLoader {
 public:
  /// Throws `kBadModel` if the header is malformed.
  explicit SliceLoader(const ByteSource& slice);

  /// The whole model's, with its prediction layers.
  int layers() const { return layers_; }

  /// The whole model, with no memory for its weights or its contexts' KV caches. Its graphs can be
  /// built, but not computed. Throws `kBadModel` with the reason.
  llama_model_ptr load(llama_model_params params = cpu_model_params(), bool predicts = false) const;

  /// How much of the weight the slice has: none, all, or its first rows.
  std::uint64_t held_bytes(const ggml_tensor& weight) const;
  /// Where those bytes lie in the slice.
  std::uint64_t offset_of(const ggml_tensor& weight) const;
  std::uint64_t end_of_weights() const { return end_of_weights_; }
  const ByteSource& bytes() const { return slice_; }
  const gguf_context* header() const { return header_.get(); }

 private:
  std::size_t number_of(const ggml_tensor& weight) const;

  const ByteSource& slice_;
  gguf_context_ptr header_;
  int layers_ = 0;
  /// The size that the file would have with every weight in it.
  std::uint64_t full_size_ = 0;
  std::uint64_t end_of_weights_ = 0;
  /// For each tensor of the header.
  std::vector<std::uint64_t> held_bytes_;
  std::vector<std::uint64_t> offsets_;
};

/// Throws `kBadModel` with the reason, which is mostly a lack of memory.
llama_context_ptr make_context(llama_model& model, llama_context_params params);

}  // namespace baton
