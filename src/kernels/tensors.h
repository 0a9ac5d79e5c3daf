#pragma once

#include <ggml-backend.h>
#include <ggml.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>

#include "llama/nodes.h"

namespace baton::kernels {

/// A sum along a row is kept as this many running sums, whatever the width of the CPU's vectors, so
/// that all CPUs round alike.
inline constexpr std::size_t kSumWidth = 16;

template <typename Value>
Value* row_at(const ggml_tensor& tensor, std::size_t i1, std::size_t i2, std::size_t i3) {
  return reinterpret_cast<Value*>(static_cast<char*>(tensor.data) + (i1 * tensor.nb[1]) +
                                  (i2 * tensor.nb[2]) + (i3 * tensor.nb[3]));
}

/// Where a row lies, counting through all of the tensor's outer dimensions.
inline std::array<std::size_t, 3> indexes_of_row(const ggml_tensor& tensor, std::size_t row) {
  const auto height = std::max<std::size_t>(tensor.ne[1], 1);
  const auto depth = static_cast<std::size_t>(tensor.ne[2]);
  if (row < height) return {row, 0, 0};
  return {row % height, row / height % depth, row / height / depth};
}

template <typename Value>
Value* row_of(const ggml_tensor& tensor, std::size_t row) {
  const auto [i1, i2, i3] = indexes_of_row(tensor, row);
  return row_at<Value>(tensor, i1, i2, i3);
}

/// Some rows of a contiguous tensor, as a matrix.
inline ggml_tensor rows_of(ggml_tensor tensor, std::size_t first, std::size_t count) {
  tensor.data = row_of<void>(tensor, first);
  tensor.ne[1] = static_cast<std::int64_t>(count);
  tensor.ne[2] = tensor.ne[3] = 1;
  return tensor;
}

inline bool overlaps(const ggml_tensor& tensor, const void* start, std::size_t bytes) {
  const auto* const own = static_cast<const char*>(tensor.data);
  const auto* const other = static_cast<const char*>(start);
  return own < other + bytes && other < own + ggml_nbytes(&tensor);
}

inline bool overlaps(const ggml_tensor& tensor, const ggml_tensor& other) {
  return overlaps(tensor, other.data, ggml_nbytes(&other));
}

/// Where a SET_ROWS node, whose indexes have 64 bits, puts a row of its first operand.
inline void* row_to_set(const ggml_tensor& node, std::size_t row) {
  const ggml_tensor& indexes = *node.src[1];
  const auto [i1, i2, i3] = indexes_of_row(*node.src[0], row);
  const std::int64_t index = *reinterpret_cast<const std::int64_t*>(
      row_at<const char>(indexes, i2 % indexes.ne[1], i3 % indexes.ne[2], 0) +
      (i1 * indexes.nb[0]));
  GGML_ASSERT(index >= 0 && index < node.ne[1]);
  return row_at<void>(node, index, i2, i3);
}

/// One of the 32-bit parameters of a node that has not been adopted yet.
template <typename Value>
Value parameter(const ggml_tensor& node, std::size_t index) {
  return std::bit_cast<Value>(node.op_params[index]);
}

/// True if each row is contiguous, and is floats or can be turned into them.
inline bool has_float_rows(const ggml_tensor& tensor) {
  return tensor.nb[0] == ggml_type_size(tensor.type) &&
         (tensor.type == GGML_TYPE_F32 || ggml_get_type_traits(tensor.type)->to_float != nullptr);
}

/// True if the node and all of its operands have contiguous rows of F32.
inline bool has_only_f32_rows(const ggml_tensor& node) {
  const auto fits = [](const ggml_tensor* tensor) {
    return tensor == nullptr || (tensor->type == GGML_TYPE_F32 && has_float_rows(*tensor));
  };
  return fits(&node) && std::ranges::all_of(node.src, fits);
}

/// No GPU can reach this memory, so a node that reads it runs on the CPU.
inline bool in_plain_memory(const ggml_tensor& tensor) {
  return tensor.buffer != nullptr &&
         ggml_backend_buffer_get_type(tensor.buffer) == ggml_backend_cpu_buffer_type();
}

inline bool is_weight(const ggml_tensor& tensor) {
  return in_plain_memory(tensor) &&
         ggml_backend_buffer_get_usage(tensor.buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

/// A node's own result lies in the working memory of the device that computes it. A GPU may pin the
/// CPU's, and write to a view of it.
inline bool runs_on_cpu(const ggml_tensor& node) {
  return in_plain_memory(node) || (node.view_src == nullptr && node.buffer != nullptr &&
                                   ggml_backend_buffer_is_host(node.buffer));
}

}  // namespace baton::kernels
