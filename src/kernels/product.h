#pragma once

// The vector kernels for matrix products. Each call runs on the calling thread, and each output
// value depends only on its row of weights and its input.

#include <ggml.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace baton::kernels {

/// 32 values of an input, rounded to 7 or 8 bits for a product with one type of weights.
struct InputBlock {
  static constexpr std::size_t kValues = 32;

  std::array<std::int8_t, kValues> quants;
  float scale;
  /// For each group of the weights' type (two of 16, or one of 32), the bits of a number that
  /// comes from the quants' sum: an integer that takes the weights' bias back out of the
  /// product or, for weights that have minimums, the float that multiplies them.
  std::array<std::int32_t, 2> sums;
};

/// One input vector, and where its products go.
struct Column {
  const float* values = nullptr;
  /// The same values after `round_input`, if the weights are in panels.
  const InputBlock* blocks = nullptr;
  /// The product with row r goes to `out[r]`.
  float* out = nullptr;
};

/// The rows [begin, end) of a matrix.
struct Rows {
  ggml_type type = GGML_TYPE_F32;
  /// The matrix's row 0.
  const std::uint8_t* data = nullptr;
  std::size_t row_bytes = 0;
  /// The values in a row.
  std::size_t length = 0;
  std::size_t begin = 0;
  std::size_t end = 0;
};

void round_input(ggml_type weights, std::span<const float> values, InputBlock* blocks);

/// For whole panels of weights; see panels.h.
void multiply_panels(const Rows& rows, std::span<const Column> columns);

/// For weights in ggml's layout: F32, F16, BF16, or any type that ggml can dequantize.
void multiply_rows(const Rows& rows, std::span<const Column> columns);

}  // namespace baton::kernels
