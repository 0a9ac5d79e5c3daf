#pragma once

#include <ggml.h>

#include <algorithm>
#include <cstddef>

namespace baton::kernels {

/// A row of a tensor with any strides, counting through all of its outer dimensions.
template <typename Value>
Value* row_of(const ggml_tensor& tensor, std::size_t row) {
  const auto height = std::max<std::size_t>(tensor.ne[1], 1);
  const auto depth = static_cast<std::size_t>(tensor.ne[2]);
  const std::size_t offset = row < height ? row * tensor.nb[1]
                                          : (row % height * tensor.nb[1]) +
                                                (row / height % depth * tensor.nb[2]) +
                                                (row / height / depth * tensor.nb[3]);
  return reinterpret_cast<Value*>(static_cast<char*>(tensor.data) + offset);
}

/// True if each row is contiguous, and is floats or can be turned into them.
inline bool has_float_rows(const ggml_tensor& tensor) {
  return tensor.nb[0] == ggml_type_size(tensor.type) &&
         (tensor.type == GGML_TYPE_F32 || ggml_get_type_traits(tensor.type)->to_float != nullptr);
}

}  // namespace baton::kernels
