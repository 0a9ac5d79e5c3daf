#pragma once

#include <ggml.h>

namespace baton {

/// A graph also holds branches that are not taken, and layers that other stages compute.
inline bool is_computed(const ggml_tensor& node) {
  return (node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
}

/// It computes nothing, and only shows its source's memory in another shape.
inline bool is_view(const ggml_tensor& node) {
  return node.op == GGML_OP_VIEW || node.op == GGML_OP_RESHAPE || node.op == GGML_OP_PERMUTE ||
         node.op == GGML_OP_TRANSPOSE;
}

/// The tensor whose memory it lies in: itself, unless it is a view.
template <typename Tensor>
Tensor* owner_of(Tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

}  // namespace baton
