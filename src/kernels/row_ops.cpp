// Operations in which a row of the result comes from one row of each operand. The result may lie
// where an operand does.

#include "kernels/row_ops.h"

#include <cmath>
#include <limits>

#include "base/types.h"
#include "kernels/tensors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/row_ops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE FloatVec all(float value) { return hn::Set(Floats(), value); }

/// Stores `make(at, count)` for each vector's worth of a row.
template <typename Make>
HWY_INLINE void fill_row(float* out, std::size_t length, const Make& make) {
  std::size_t at = 0;
  for (; at + kLanes <= length; at += kLanes) hn::StoreU(make(at, kLanes), Floats(), out + at);
  if (at < length) hn::StoreN(make(at, length - at), Floats(), out + at, length - at);
}

template <typename Map>
HWY_INLINE void map_row(const float* in, float* out, std::size_t length, const Map& map) {
  fill_row(out, length, [&](std::size_t at, std::size_t count) HWY_ATTR {
    return map(load_floats<float>(in + at, count));
  });
}

/// The sum of `term` over a row, in 16 running sums whatever the vector width is.
template <typename Term>
HWY_INLINE float sum_row(const float* row, std::size_t length, const Term& term) {
  std::array<FloatVec, kSumVectors> sums;
  BATON_UNROLL for (std::size_t part = 0; part < kSumVectors; ++part) {
    sums[part] = hn::Zero(Floats());
    std::size_t at = part * kLanes;
    for (; at + kLanes <= length; at += kSumWidth)
      sums[part] += term(hn::LoadU(Floats(), row + at));
    if (at < length) {
      sums[part] += hn::IfThenElseZero(hn::FirstN(Floats(), length - at),
                                       term(load_floats<float>(row + at, length - at)));
    }
  }
  return hn::GetLane(add_sixteens(sums));
}

struct Same {
  HWY_INLINE FloatVec operator()(FloatVec x) const { return x; }
};

struct Square {
  HWY_INLINE FloatVec operator()(FloatVec x) const { return x * x; }
};

/// 1 + e^-x, which is kept finite.
HWY_INLINE FloatVec sigmoid_divisor(FloatVec x) {
  return all(1) + hn::Exp(Floats(), hn::Clamp(hn::Neg(x), all(-80), all(80)));
}

struct Sigmoid {
  HWY_INLINE FloatVec operator()(FloatVec x) const { return all(1) / sigmoid_divisor(x); }
};

struct Silu {
  HWY_INLINE FloatVec operator()(FloatVec x) const { return x / sigmoid_divisor(x); }
};

struct Softplus {
  HWY_INLINE FloatVec operator()(FloatVec x) const {
    return hn::IfThenElse(x > all(20), x,
                          hn::Log1p(Floats(), hn::Exp(Floats(), hn::Min(x, all(20)))));
  }
};

/// The approximation with tanh. ggml has it in a table of F16, and this rounds alike.
struct Gelu {
  static HWY_INLINE FloatVec as_half(FloatVec x) {
    return hn::PromoteTo(Floats(), hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), x));
  }
  HWY_INLINE FloatVec operator()(FloatVec given) const {
    const FloatVec x = as_half(hn::Clamp(given, all(-10), all(10)));
    const FloatVec twice_inner = x * hn::MulAdd(x * x, all(0.0713548163F), all(1.5957691216F));
    return hn::IfThenElse(given < all(10), as_half(x / sigmoid_divisor(twice_inner)), given);
  }
};

/// Calls `compute(row)` for the member's share of the node's rows.
template <typename Compute>
Kernel by_rows(Compute compute) {
  return [compute](const ggml_tensor& node, const Member& member) HWY_ATTR {
    const auto rows = static_cast<std::size_t>(ggml_nrows(&node));
    for (std::size_t i = member.share_begin(rows); i < member.share_end(rows); ++i)
      compute(node, i);
  };
}

/// `compute(in, out, length)` for each row.
template <typename Compute>
Kernel of_one_row(Compute compute) {
  return by_rows([compute](const ggml_tensor& node, std::size_t i) HWY_ATTR {
    compute(row_of<const float>(*node.src[0], i), row_of<float>(node, i),
            static_cast<std::size_t>(node.ne[0]));
  });
}

HWY_INLINE void scale_row(const float* in, float* out, std::size_t length, float factor) {
  map_row(in, out, length, [&](FloatVec x) HWY_ATTR { return x * all(factor); });
}

Kernel norm_kernel(ggml_op op, float epsilon) {
  return of_one_row([=](const float* in, float* out, std::size_t length) HWY_ATTR {
    const auto count = static_cast<float>(length);
    if (op == GGML_OP_NORM) {
      const FloatVec mean = all(sum_row(in, length, Same()) / count);
      map_row(std::exchange(in, out), out, length, [&](FloatVec x) HWY_ATTR { return x - mean; });
    }
    const float squares = sum_row(in, length, Square());
    scale_row(in, out, length,
              1 / (op == GGML_OP_L2_NORM ? std::max(std::sqrt(squares), epsilon)
                                         : std::sqrt((squares / count) + epsilon)));
  });
}

Kernel softmax_kernel(float scale) {
  return of_one_row([=](const float* in, float* out, std::size_t length) HWY_ATTR {
    scale_row(in, out, length, scale);
    FloatVec highest = all(-std::numeric_limits<float>::infinity());
    for (std::size_t at = 0; at < length; at += kLanes)
      highest = hn::Max(highest, hn::LoadNOr(highest, Floats(), out + at, length - at));
    highest = hn::MaxOfLanes(Floats(), highest);
    map_row(out, out, length, [&](FloatVec x) HWY_ATTR { return exp_or_zero(x - highest); });
    scale_row(out, out, length, 1 / sum_row(out, length, Same()));
  });
}

template <typename Activation>
Kernel activation_kernel(const ggml_tensor& node) {
  if (!ggml_is_contiguous(&node) || !ggml_is_contiguous(node.src[0])) {
    return of_one_row([](const float* in, float* out, std::size_t length)
                          HWY_ATTR { map_row(in, out, length, Activation()); });
  }
  // Rows may be as short as one value.
  return [](const ggml_tensor& whole, const Member& member) HWY_ATTR {
    const auto count = static_cast<std::size_t>(ggml_nelements(&whole));
    const std::size_t begin = member.share_begin(count);
    map_row(row_of<const float>(*whole.src[0], 0) + begin, row_of<float>(whole, 0) + begin,
            member.share_end(count) - begin, Activation());
  };
}

/// `combine(gate, value)`, which are two operands or the halves of one.
template <typename Combine>
Kernel gated_kernel(const ggml_tensor& gated, Combine combine) {
  const bool is_swapped = parameter<std::int32_t>(gated, 1) != 0;
  return by_rows([=](const ggml_tensor& node, std::size_t i) HWY_ATTR {
    const auto length = static_cast<std::size_t>(node.ne[0]);
    const auto* gates = row_of<const float>(*node.src[0], i);
    const float* values =
        node.src[1] != nullptr ? row_of<const float>(*node.src[1], i) : gates + length;
    if (node.src[1] == nullptr && is_swapped) std::swap(gates, values);
    fill_row(row_of<float>(node, i), length, [&](std::size_t at, std::size_t count) HWY_ATTR {
      return combine(load_floats<float>(gates + at, count), load_floats<float>(values + at, count));
    });
  });
}

/// The second operand is repeated to the shape of the first.
template <typename Combine>
Kernel binary_kernel(const ggml_tensor& binary, Combine combine) {
  const std::int64_t width = binary.src[1]->ne[0];
  if (std::cmp_less(binary.ne[0], kSumWidth) || (width != 1 && width != binary.ne[0])) return {};
  return by_rows([=](const ggml_tensor& node, std::size_t i) HWY_ATTR {
    const ggml_tensor& second = *node.src[1];
    const auto [i1, i2, i3] = indexes_of_row(node, i);
    const auto* const a = row_at<const float>(*node.src[0], i1, i2, i3);
    const auto* const b =
        row_at<const float>(second, i1 % second.ne[1], i2 % second.ne[2], i3 % second.ne[3]);
    const FloatVec first = all(*b);
    fill_row(row_at<float>(node, i1, i2, i3), node.ne[0],
             [&](std::size_t at, std::size_t count) HWY_ATTR {
               return combine(load_floats<float>(a + at, count),
                              width == 1 ? first : load_floats<float>(b + at, count));
             });
  });
}

Kernel unary_kernel(const ggml_tensor& node) {
  switch (ggml_get_unary_op(&node)) {
    case GGML_UNARY_OP_SIGMOID:
      return activation_kernel<Sigmoid>(node);
    case GGML_UNARY_OP_SILU:
      return activation_kernel<Silu>(node);
    case GGML_UNARY_OP_SOFTPLUS:
      return activation_kernel<Softplus>(node);
    case GGML_UNARY_OP_GELU:
      return activation_kernel<Gelu>(node);
    default:
      return {};
  }
}

Kernel glu_kernel(const ggml_tensor& node) {
  switch (ggml_get_glu_op(&node)) {
    case GGML_GLU_OP_SWIGLU:
      return gated_kernel(
          node, [](FloatVec gate, FloatVec value) HWY_ATTR { return Silu()(gate) * value; });
    case GGML_GLU_OP_GEGLU:
      return gated_kernel(
          node, [](FloatVec gate, FloatVec value) HWY_ATTR { return Gelu()(gate) * value; });
    case GGML_GLU_OP_SWIGLU_OAI:
      return gated_kernel(node,
                          [alpha = parameter<float>(node, 2), limit = parameter<float>(node, 3)](
                              FloatVec gate, FloatVec value) HWY_ATTR {
                            gate = hn::Min(gate, all(limit));
                            return gate / sigmoid_divisor(gate * all(alpha)) *
                                   (hn::Clamp(value, all(-limit), all(limit)) + all(1));
                          });
    default:
      return {};
  }
}

void add_weighed_rows_here(const float* rows, std::size_t stride, std::span<const float> weights,
                           std::span<float> sum) {
  fill_row(sum.data(), sum.size(), [&](std::size_t at, std::size_t count) HWY_ATTR {
    FloatVec total = load_floats<float>(rows + at, count) * all(weights[0]);
    for (std::size_t i = 1; i < weights.size(); ++i)
      total += load_floats<float>(rows + (i * stride) + at, count) * all(weights[i]);
    return total;
  });
}

Kernel row_kernel_here(const ggml_tensor& node) {
  switch (node.op) {
    case GGML_OP_NORM:
    case GGML_OP_RMS_NORM:
    case GGML_OP_L2_NORM:
      return norm_kernel(node.op, parameter<float>(node, 0));
    case GGML_OP_SOFT_MAX:
      if (node.src[1] != nullptr || node.src[2] != nullptr) return {};
      return softmax_kernel(parameter<float>(node, 0));
    case GGML_OP_UNARY:
      return unary_kernel(node);
    case GGML_OP_GLU:
      return glu_kernel(node);
    case GGML_OP_ADD:
      return binary_kernel(node, [](FloatVec a, FloatVec b) HWY_ATTR { return a + b; });
    case GGML_OP_MUL:
      return binary_kernel(node, [](FloatVec a, FloatVec b) HWY_ATTR { return a * b; });
    default:
      return {};
  }
}

}  // namespace
}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels {

HWY_EXPORT(add_weighed_rows_here);
HWY_EXPORT(row_kernel_here);

void add_weighed_rows(const float* rows, std::size_t stride, std::span<const float> weights,
                      std::span<float> sum) {
  HWY_DYNAMIC_DISPATCH(add_weighed_rows_here)(rows, stride, weights, sum);
}

Kernel row_kernel(const ggml_tensor& node) {
  return has_only_f32_rows(node) ? HWY_DYNAMIC_DISPATCH(row_kernel_here)(node) : Kernel();
}

}  // namespace baton::kernels
#endif
