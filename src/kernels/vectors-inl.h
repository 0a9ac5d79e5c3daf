// Names and small helpers for every vector kernel. Highway includes this once for each target.

#if defined(BATON_KERNELS_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_VECTORS_INL_H
#undef BATON_KERNELS_VECTORS_INL_H
#else
#define BATON_KERNELS_VECTORS_INL_H
#endif

#include <ggml.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/tensors.h"

/// Register tiles are arrays, which stay in registers only if their loops are fully unrolled.
#ifndef BATON_UNROLL
#define BATON_UNROLL _Pragma("GCC unroll 16")
#endif

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Ints = hn::Rebind<std::int32_t, Floats>;
using Words = hn::Rebind<std::uint32_t, Floats>;
using Bytes = hn::Repartition<std::uint8_t, Floats>;
using SignedBytes = hn::Repartition<std::int8_t, Floats>;
using Shorts = hn::Repartition<std::int16_t, Floats>;
using FloatVec = hn::Vec<Floats>;
using IntVec = hn::Vec<Ints>;
using WordVec = hn::Vec<Words>;

inline constexpr std::size_t kLanes = hn::MaxLanes(Floats());
inline constexpr bool kHas32Registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;

/// The vectors that `kSumWidth` running sums take.
inline constexpr std::size_t kSumVectors = kSumWidth / kLanes;

/// Takes the vectors as one run of floats, and adds each `kSumWidth` of those, always in the same
/// order. The totals are the first lanes of the result.
template <std::size_t N>
HWY_INLINE FloatVec add_sixteens(std::array<FloatVec, N> sums) {
  static_assert(N <= kSumWidth && std::has_single_bit(N));
  BATON_UNROLL for (std::size_t added = 1; added < kSumWidth; added *= 2) {
    const std::size_t count = std::max<std::size_t>(N / added, 1);
    BATON_UNROLL for (std::size_t i = 0; i < count; i += 2) {
      const FloatVec second = sums[std::min(i + 1, count - 1)];
      sums[i / 2] =
          hn::ConcatEven(Floats(), second, sums[i]) + hn::ConcatOdd(Floats(), second, sums[i]);
    }
  }
  return sums[0];
}

/// e to the power x, for x up to 80. Results that could lead to subnormal numbers, which are slow,
/// are 0.
HWY_INLINE FloatVec exp_or_zero(FloatVec x) {
  const FloatVec floor = hn::Set(Floats(), -60.0F);
  return hn::IfThenZeroElse(x < floor, hn::Exp(Floats(), hn::Max(x, floor)));
}

/// `count` values of type F32, F16 or BF16 as floats, and zeros in the other lanes.
template <typename Stored>
HWY_INLINE FloatVec load_floats(const void* address, std::size_t count = kLanes) {
  const hn::Rebind<Stored, Floats> stored;
  const hn::RebindToUnsigned<decltype(stored)> bits;
  const auto* const from = static_cast<const hn::TFromD<decltype(bits)>*>(address);
  const auto values =
      hn::BitCast(stored, count >= kLanes ? hn::LoadU(bits, from) : hn::LoadN(bits, from, count));
  if constexpr (sizeof(Stored) == sizeof(float)) {
    return values;
  } else {
    return hn::PromoteTo(Floats(), values);
  }
}

/// Converts a row of any type that holds weights or cached keys to floats.
HWY_INLINE void row_to_floats(ggml_type type, const std::uint8_t* row, std::size_t length,
                              float* out) {
  if (type == GGML_TYPE_F16) {
    std::size_t i = 0;
    for (; i + kLanes <= length; i += kLanes) {
      hn::StoreU(load_floats<hwy::float16_t>(row + (2 * i)), Floats(), out + i);
    }
    if (i < length) {
      hn::StoreN(load_floats<hwy::float16_t>(row + (2 * i), length - i), Floats(), out + i,
                 length - i);
    }
  } else if (type == GGML_TYPE_Q8_0) {
    for (std::size_t i = 0; i < length; i += 32, row += 34) {
      const FloatVec scale = hn::BroadcastLane<0>(load_floats<hwy::float16_t>(row));
      for (std::size_t j = 0; j < 32; j += kLanes) {
        const auto quants = hn::LoadU(hn::Rebind<std::int8_t, Floats>(),
                                      reinterpret_cast<const std::int8_t*>(row + 2 + j));
        hn::StoreU(scale * hn::ConvertTo(Floats(), hn::PromoteTo(Ints(), quants)), Floats(),
                   out + i + j);
      }
    }
  } else if (type == GGML_TYPE_Q4_0) {
    for (std::size_t i = 0; i < length; i += 32, row += 18) {
      const FloatVec scale =
          hn::BroadcastLane<0>(load_floats<hwy::float16_t>(row, kLanes > 8 ? 1 : kLanes));
      for (std::size_t j = 0; j < 16; j += kLanes) {
        const IntVec bytes =
            hn::PromoteTo(Ints(), hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), row + 2 + j));
        const IntVec bias = hn::Set(Ints(), 8);
        hn::StoreU(scale * hn::ConvertTo(Floats(), (bytes & hn::Set(Ints(), 15)) - bias), Floats(),
                   out + i + j);
        hn::StoreU(scale * hn::ConvertTo(Floats(), hn::ShiftRight<4>(bytes) - bias), Floats(),
                   out + i + j + 16);
      }
    }
  } else if (type == GGML_TYPE_F32) {
    std::memcpy(out, row, length * sizeof(float));
  } else {
    ggml_get_type_traits(type)->to_float(row, out, static_cast<std::int64_t>(length));
  }
}

}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
