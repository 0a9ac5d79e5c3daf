#pragma once

// Rows of floats at half their size: a power of two, as a float, and then F16 values that it
// multiplies. Each value keeps 11 bits, however large the row's largest is.

#include <cstddef>
#include <span>

namespace baton::kernels {

constexpr std::size_t halved_bytes(std::size_t length) { return sizeof(float) + (2 * length); }

/// Writes `halved_bytes` to `out`.
void halve_row(std::span<const float> row, char* out);

/// Adds such rows, first to last, with the same bits on every CPU.
void add_halved_rows(std::span<const char* const> rows, std::span<float> sum);

}  // namespace baton::kernels
