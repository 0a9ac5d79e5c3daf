#include "kernels/copies.h"

#include <algorithm>
#include <cstring>

#include "base/types.h"
#include "kernels/tensors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copies.cpp"
#include <hwy/foreach_target.h>

#include "kernels/small_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {
namespace {

/// Copies `rows` rows of `length` floats, to rows that are contiguous and `stride` apart.
void copy_rows(Strided from, std::size_t rows, std::size_t length, float* to, std::size_t stride) {
  if (from.column_stride == 1 && length >= kLanes) {
    for (std::size_t row = 0; row < rows; ++row)
      std::memcpy(to + (row * stride), from.data + (row * from.row_stride), length * sizeof(float));
    return;
  }
  std::size_t done = 0;
  for (; from.row_stride == 1 && rows % kLanes == 0 && done + kLanes <= length; done += kLanes) {
    for (std::size_t row = 0; row < rows; row += kLanes) {
      transpose_square(from.data + (done * from.column_stride) + row, from.column_stride,
                       to + (row * stride) + done, stride);
    }
  }
  for (; done < length; ++done) {
    const float* const column = from.data + (done * from.column_stride);
    for (std::size_t row = 0; row < rows; ++row)
      to[(row * stride) + done] = column[row * from.row_stride];
  }
}

/// Copies the member's share of a tensor with any strides to rows that are `stride` apart.
void copy_tensor(const ggml_tensor& from, float* to, std::size_t stride, const Member& member) {
  constexpr std::size_t kRowsAtOnce = 64;
  const auto height = static_cast<std::size_t>(from.ne[1]);
  const std::size_t bands = divide_up(height, kRowsAtOnce);
  const std::size_t count = bands * from.ne[2] * from.ne[3];
  for (std::size_t i = member.share_begin(count); i < member.share_end(count); ++i) {
    const std::size_t within = i % bands * kRowsAtOnce;
    const std::size_t row = (i / bands * height) + within;
    copy_rows(
        {row_of<const float>(from, row), from.nb[1] / sizeof(float), from.nb[0] / sizeof(float)},
        std::min(kRowsAtOnce, height - within), from.ne[0], to + (row * stride), stride);
  }
}

void copy_strided(const ggml_tensor& node, const Member& member) {
  copy_tensor(*node.src[0], row_of<float>(node, 0), node.src[0]->ne[0], member);
}

void concatenate(const ggml_tensor& node, const Member& member) {
  copy_tensor(*node.src[0], row_of<float>(node, 0), node.ne[0], member);
  copy_tensor(*node.src[1], row_of<float>(node, 0) + node.src[0]->ne[0], node.ne[0], member);
}

/// Quantized types are left to ggml's reference, which rounds alike on every CPU.
void convert_row(const float* from, std::size_t length, ggml_type type, void* to) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  std::size_t at = 0;
  // Without F16 instructions, Highway neither rounds nor keeps infinity.
  for (; HWY_NATIVE_FMA && type == GGML_TYPE_F16 && at + kLanes <= length; at += kLanes) {
    hn::StoreU(hn::DemoteTo(halves, hn::LoadU(Floats(), from + at)), halves,
               static_cast<hwy::float16_t*>(to) + at);
  }
  if (type == GGML_TYPE_F32) {
    std::memcpy(to, from, length * sizeof(float));
  } else if (at < length) {
    ggml_get_type_traits(type)->from_float_ref(from + at, static_cast<hwy::float16_t*>(to) + at,
                                               static_cast<std::int64_t>(length - at));
  }
}

void convert(const ggml_tensor& node, const Member& member) {
  const auto rows = static_cast<std::size_t>(ggml_nrows(&node));
  for (std::size_t i = member.share_begin(rows); i < member.share_end(rows); ++i)
    convert_row(row_of<const float>(*node.src[0], i), node.ne[0], node.type, row_of<void>(node, i));
}

void set_rows(const ggml_tensor& node, const Member& member) {
  const auto rows = static_cast<std::size_t>(ggml_nrows(node.src[0]));
  for (std::size_t i = member.share_begin(rows); i < member.share_end(rows); ++i)
    convert_row(row_of<const float>(*node.src[0], i), node.ne[0], node.type, row_to_set(node, i));
}

Kernel copy_kernel_here(const ggml_tensor& node) {
  const ggml_tensor& from = *node.src[0];
  if (from.type != GGML_TYPE_F32 || ggml_is_empty(&from)) return {};
  if (node.op == GGML_OP_SET_ROWS) {
    const bool converts =
        node.type == GGML_TYPE_F32 || ggml_get_type_traits(node.type)->from_float_ref != nullptr;
    return converts && has_float_rows(from) && node.src[1]->type == GGML_TYPE_I64 && node.ne[0] > 1
               ? set_rows
               : Kernel();
  }
  if (!ggml_is_contiguous(&node)) return {};
  if (node.op == GGML_OP_CONCAT) {
    return node.type == GGML_TYPE_F32 && parameter<std::int32_t>(node, 0) == 0 ? concatenate
                                                                               : Kernel();
  }
  if (node.op != GGML_OP_CPY && node.op != GGML_OP_CONT) return {};
  if (node.type == GGML_TYPE_F32) return ggml_is_contiguous(&from) ? Kernel() : copy_strided;
  return node.type == GGML_TYPE_F16 && has_float_rows(from) && ggml_are_same_shape(&from, &node)
             ? convert
             : Kernel();
}

}  // namespace
}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels {

HWY_EXPORT(copy_kernel_here);

Kernel copy_kernel(const ggml_tensor& node) { return HWY_DYNAMIC_DISPATCH(copy_kernel_here)(node); }

}  // namespace baton::kernels
#endif
