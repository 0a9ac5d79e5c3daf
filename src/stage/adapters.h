#pragma once

#include <llama.h>

#include <span>
#include <vector>

#include "stage/slice_loader.h"

namespace baton {

/// A slice's part of each LoRA adapter, in libllama. The model owns them.
class Adapters {
 public:
  Adapters() = default;
  /// Call before the model has a context, whose graphs must have room for them.
  Adapters(const SliceLoader& slice, llama_model& model);

  std::size_t size() const { return adapters_.size(); }
  /// Takes `Step::adapter_scales`. True at a change, which costs libllama a new graph, and after
  /// which its working memory must be reserved again.
  bool apply(std::span<const float> scales, llama_context& context);

 private:
  /// Null for one that changes nothing here.
  std::vector<llama_adapter_lora*> adapters_;
  std::vector<float> scales_;
};

/// Adds the slice's control vector, if it has one, to the context's graphs.
void apply_control_vector(const SliceLoader& slice, llama_context& context);

}  // namespace baton
