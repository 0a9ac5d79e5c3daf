// Products in floats, for weights that keep ggml's layout.

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/row_product.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {
namespace {

constexpr std::size_t kTileRows = 4;
constexpr std::size_t kWidest = kHas32Registers ? 6 : 3;

/// A few rows of weights. Where a matrix has fewer left, its last row is repeated.
struct RowTile {
  std::array<const std::uint8_t*, kTileRows> data;
  std::size_t first;
  std::size_t count;
  std::size_t length;
};

template <std::size_t C>
using Sums = std::array<std::array<FloatVec, C>, kTileRows>;

template <typename Stored, std::size_t C>
HWY_INLINE void add_products(const RowTile& rows, const std::array<const float*, C>& inputs,
                             std::size_t at, std::size_t count, Sums<C>& sums) {
  std::array<FloatVec, C> values;
  BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
    values[c] = load_floats<float>(inputs[c] + at, count);
  }
  BATON_UNROLL for (std::size_t r = 0; r < kTileRows; ++r) {
    const std::uint8_t* const stored = rows.data[r] + (at * sizeof(Stored));
    if (C <= 2) hwy::Prefetch(stored + (kTileRows * rows.length * sizeof(Stored)));
    const FloatVec weights = load_floats<Stored>(stored, count);
    BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
      sums[r][c] = hn::MulAdd(weights, values[c], sums[r][c]);
    }
  }
}

template <typename Stored, std::size_t C>
HWY_NOINLINE void multiply_tile(const RowTile& rows, std::span<const Column> columns) {
  std::array<const float*, C> inputs;
  BATON_UNROLL for (std::size_t c = 0; c < C; ++c) inputs[c] =
      columns[std::min(c, columns.size() - 1)].values;
  // Vectors that are narrower than the running sums make a pass for each part of those.
  std::array<std::array<FloatVec, kTileRows * kSumVectors>, C> parts;
  for (std::size_t part = 0; part < kSumVectors; ++part) {
    Sums<C> sums;
    BATON_UNROLL for (auto& of_row : sums) of_row.fill(hn::Zero(Floats()));
    std::size_t at = part * kLanes;
    for (; at + kLanes <= rows.length; at += kSumWidth)
      add_products<Stored>(rows, inputs, at, kLanes, sums);
    if (at < rows.length) add_products<Stored>(rows, inputs, at, rows.length - at, sums);
    BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
      BATON_UNROLL for (std::size_t r = 0; r < kTileRows; ++r) parts[c][(r * kSumVectors) + part] =
          sums[r][c];
    }
  }
  BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
    hn::StoreN(add_sixteens(parts[c]), Floats(),
               columns[std::min(c, columns.size() - 1)].out + rows.first, rows.count);
  }
}

template <typename Stored>
void multiply_as(const RowTile& rows, std::span<const Column> columns) {
  while (!columns.empty()) {
    const auto tile = columns.first(std::min(columns.size(), kWidest));
    if (tile.size() > 2) {
      multiply_tile<Stored, kWidest>(rows, tile);
    } else if (tile.size() == 2) {
      multiply_tile<Stored, 2>(rows, tile);
    } else {
      multiply_tile<Stored, 1>(rows, tile);
    }
    columns = columns.subspan(tile.size());
  }
}

void multiply_rows_here(const Rows& rows, std::span<const Column> columns) {
  thread_local std::vector<float> dequantized;
  for (std::size_t row = rows.begin; row < rows.end; row += kTileRows) {
    RowTile tile{{}, row, std::min(kTileRows, rows.end - row), rows.length};
    for (std::size_t r = 0; r < kTileRows; ++r) {
      tile.data[r] = rows.data + (std::min(row + r, rows.end - 1) * rows.row_bytes);
    }
    if (rows.type == GGML_TYPE_F16) {
      multiply_as<hwy::float16_t>(tile, columns);
      continue;
    }
    if (rows.type == GGML_TYPE_BF16) {
      multiply_as<hwy::bfloat16_t>(tile, columns);
      continue;
    }
    if (rows.type != GGML_TYPE_F32) {
      dequantized.resize(kTileRows * rows.length);
      for (std::size_t r = 0; r < kTileRows; ++r) {
        float* const floats = &dequantized[r * rows.length];
        row_to_floats(rows.type, tile.data[r], rows.length, floats);
        tile.data[r] = reinterpret_cast<const std::uint8_t*>(floats);
      }
    }
    multiply_as<float>(tile, columns);
  }
}

}  // namespace
}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels {

HWY_EXPORT(multiply_rows_here);

void multiply_rows(const Rows& rows, std::span<const Column> columns) {
  HWY_DYNAMIC_DISPATCH(multiply_rows_here)(rows, columns);
}

}  // namespace baton::kernels
#endif
