#pragma once

// The layout in which quantized weights are kept.
//
// A panel is 16 consecutive rows, in the bytes that they had before. Its blocks follow one
// another, and within a block each unit of each field is stored for all 16 rows side by side. So
// one vector load gives the same four quants of many rows, each lane sums one row alone, and a
// row's product depends on neither the batch, the threads nor the vector width.

#include <ggml.h>

#include <cstddef>
#include <cstdint>

namespace baton::kernels {

inline constexpr std::size_t kPanelRows = 16;

/// By number, since the oldest supported ggml does not have it.
inline constexpr auto kTypeQ2_0 = static_cast<ggml_type>(42);

/// The rows of a matrix that lie in panels. The few after them keep ggml's layout.
constexpr std::size_t rows_in_panels(std::size_t rows) { return rows / kPanelRows * kPanelRows; }

bool has_panel_layout(ggml_type type);

/// Rearranges each matrix of a contiguous tensor in place.
void pack_panels(ggml_tensor& weights);

/// Copies the rows of one panel to `out`, in ggml's layout.
void unpack_panel(ggml_type type, const std::uint8_t* panel, std::size_t row_bytes,
                  std::uint8_t* out);

/// Copies one row of a packed tensor's first matrix to `out`, in ggml's layout.
void unpack_row(const ggml_tensor& weights, std::size_t row, std::uint8_t* out);

}  // namespace baton::kernels
