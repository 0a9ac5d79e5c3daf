// Products of small, aligned, padded float matrices. Highway includes this once for each target.

#if defined(BATON_KERNELS_SMALL_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_SMALL_PRODUCT_INL_H
#undef BATON_KERNELS_SMALL_PRODUCT_INL_H
#else
#define BATON_KERNELS_SMALL_PRODUCT_INL_H
#endif

#include <array>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {

inline constexpr std::size_t kProductRows = 4;

struct Strided {
  const float* data;
  std::size_t row_stride;
  std::size_t column_stride;
};

struct ProductShape {
  /// A multiple of `kProductRows`.
  std::size_t rows;
  std::size_t inner;
  /// A multiple of `kLanes`.
  std::size_t columns;
};

template <std::size_t Vectors>
HWY_INLINE void add_product_tile(Strided a, const float* b, float* c, ProductShape shape) {
  std::array<std::array<FloatVec, Vectors>, kProductRows> sums;
  BATON_UNROLL for (std::size_t r = 0; r < kProductRows; ++r) {
    BATON_UNROLL for (std::size_t v = 0; v < Vectors; ++v) {
      sums[r][v] = hn::Load(Floats(), c + (r * shape.columns) + (v * kLanes));
    }
  }
  for (std::size_t k = 0; k < shape.inner; ++k, a.data += a.column_stride, b += shape.columns) {
    BATON_UNROLL for (std::size_t r = 0; r < kProductRows; ++r) {
      const FloatVec factor = hn::Set(Floats(), a.data[r * a.row_stride]);
      BATON_UNROLL for (std::size_t v = 0; v < Vectors; ++v) {
        sums[r][v] = hn::MulAdd(factor, hn::Load(Floats(), b + (v * kLanes)), sums[r][v]);
      }
    }
  }
  BATON_UNROLL for (std::size_t r = 0; r < kProductRows; ++r) {
    BATON_UNROLL for (std::size_t v = 0; v < Vectors; ++v) {
      hn::Store(sums[r][v], Floats(), c + (r * shape.columns) + (v * kLanes));
    }
  }
}

/// c += a * b, where the rows of b and c are contiguous.
HWY_NOINLINE inline void add_product(Strided a, const float* b, float* c, ProductShape shape) {
  for (std::size_t row = 0; row < shape.rows; row += kProductRows) {
    const Strided rows{a.data + (row * a.row_stride), a.row_stride, a.column_stride};
    float* const out = c + (row * shape.columns);
    std::size_t at = 0;
    for (; kHas32Registers && at + (4 * kLanes) <= shape.columns; at += 4 * kLanes) {
      add_product_tile<4>(rows, b + at, out + at, shape);
    }
    for (; at + (2 * kLanes) <= shape.columns; at += 2 * kLanes) {
      add_product_tile<2>(rows, b + at, out + at, shape);
    }
    if (at < shape.columns) add_product_tile<1>(rows, b + at, out + at, shape);
  }
}

/// Transposes a square of `kLanes` rows. The strides are those between rows.
HWY_INLINE void transpose_square(const float* from, std::size_t from_stride, float* to,
                                 std::size_t to_stride) {
  std::array<FloatVec, kLanes> rows;
  BATON_UNROLL for (std::size_t i = 0; i < kLanes; ++i) {
    rows[i] = hn::LoadU(Floats(), from + (i * from_stride));
  }
  BATON_UNROLL for (std::size_t done = 1; done < kLanes; done *= 2) {
    const std::array<FloatVec, kLanes> before = rows;
    BATON_UNROLL for (std::size_t i = 0; i < kLanes / 2; ++i) {
      rows[i] = hn::ConcatEven(Floats(), before[(2 * i) + 1], before[2 * i]);
      rows[i + (kLanes / 2)] = hn::ConcatOdd(Floats(), before[(2 * i) + 1], before[2 * i]);
    }
  }
  BATON_UNROLL for (std::size_t i = 0; i < kLanes; ++i) {
    hn::StoreU(rows[i], Floats(), to + (i * to_stride));
  }
}

}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
