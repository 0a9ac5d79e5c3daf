#include "kernels/panels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace baton::kernels {
namespace {

/// How the bytes of one field of a block are interleaved.
enum class Unit {
  kByte,
  kHalf,
  kWord,
  /// A word of fifth bits. Bit 4j+b moves to bit j of byte b, beside the quant that it extends.
  kFifthBits,
};

struct Field {
  Unit unit = Unit::kByte;
  std::size_t count = 0;
};

struct Layout {
  ggml_type type;
  std::array<Field, 4> fields;
};

using enum Unit;

/// The fields of ggml's blocks, in order. unpack-inl.h reads them.
constexpr std::array kLayouts = {
    Layout{GGML_TYPE_Q4_0, {{{kHalf, 1}, {kWord, 4}}}},
    Layout{GGML_TYPE_Q4_1, {{{kHalf, 2}, {kWord, 4}}}},
    Layout{GGML_TYPE_Q5_0, {{{kHalf, 1}, {kFifthBits, 1}, {kWord, 4}}}},
    Layout{GGML_TYPE_Q5_1, {{{kHalf, 2}, {kFifthBits, 1}, {kWord, 4}}}},
    Layout{GGML_TYPE_Q8_0, {{{kHalf, 1}, {kWord, 8}}}},
    Layout{GGML_TYPE_Q2_K, {{{kByte, 16}, {kWord, 16}, {kHalf, 2}}}},
    Layout{GGML_TYPE_Q3_K, {{{kWord, 24}, {kByte, 12}, {kHalf, 1}}}},
    Layout{GGML_TYPE_Q4_K, {{{kHalf, 2}, {kByte, 12}, {kWord, 32}}}},
    Layout{GGML_TYPE_Q5_K, {{{kHalf, 2}, {kByte, 12}, {kWord, 40}}}},
    Layout{GGML_TYPE_Q6_K, {{{kWord, 48}, {kByte, 16}, {kHalf, 1}}}},
    Layout{GGML_TYPE_IQ4_NL, {{{kHalf, 1}, {kWord, 4}}}},
    Layout{GGML_TYPE_IQ4_XS, {{{kHalf, 1}, {kByte, 6}, {kWord, 32}}}},
    Layout{GGML_TYPE_MXFP4, {{{kByte, 1}, {kWord, 4}}}},
};

const Layout* find_layout(ggml_type type) {
  const auto* const found = std::ranges::find(kLayouts, type, &Layout::type);
  return found == kLayouts.end() ? nullptr : found;
}

constexpr std::size_t bytes_of(Unit unit) {
  if (unit == kByte) return 1;
  return unit == kHalf ? 2 : 4;
}

/// Transposes a word seen as a matrix of bits with `columns` columns.
std::uint32_t transpose_bits(std::uint32_t word, unsigned columns) {
  std::uint32_t result = 0;
  for (unsigned bit = 0; bit < 32; ++bit) {
    result |= ((word >> bit) & 1U) << ((bit % columns * (32 / columns)) + (bit / columns));
  }
  return result;
}

void copy_unit(Unit unit, bool packing, const std::uint8_t* from, std::uint8_t* to) {
  if (unit == kByte) {
    *to = *from;
  } else if (unit == kHalf) {
    std::memcpy(to, from, 2);
  } else {
    std::uint32_t word = 0;
    std::memcpy(&word, from, 4);
    if (unit == kFifthBits) word = packing ? transpose_bits(word, 4) : transpose_bits(word, 8);
    std::memcpy(to, &word, 4);
  }
}

/// Calls `visit(unit, offset)` for each unit of a row of `row_bytes`.
template <typename Visit>
void for_each_unit(const Layout& layout, std::size_t row_bytes, const Visit& visit) {
  for (std::size_t offset = 0; offset < row_bytes;) {
    for (const Field& field : layout.fields) {
      for (std::size_t i = 0; i < field.count; ++i, offset += bytes_of(field.unit)) {
        visit(field.unit, offset);
      }
    }
  }
}

}  // namespace

bool has_panel_layout(ggml_type type) { return find_layout(type) != nullptr; }

void pack_panels(ggml_tensor& weights) {
  const Layout& layout = *find_layout(weights.type);
  const std::size_t row_bytes = weights.nb[1];
  std::vector<std::uint8_t> rows(kPanelRows * row_bytes);
  for (std::int64_t matrix = 0; matrix < weights.ne[2] * weights.ne[3]; ++matrix) {
    auto* panel = static_cast<std::uint8_t*>(weights.data) + (matrix * weights.nb[2]);
    for (std::size_t i = 0; i < weights.ne[1] / kPanelRows; ++i, panel += rows.size()) {
      std::memcpy(rows.data(), panel, rows.size());
      for_each_unit(layout, row_bytes, [&](Unit unit, std::size_t offset) {
        const std::uint8_t* const from = rows.data() + offset;
        std::uint8_t* const to = panel + (offset * kPanelRows);
        for (std::size_t row = 0; row < kPanelRows; ++row) {
          copy_unit(unit, true, from + (row * row_bytes), to + (row * bytes_of(unit)));
        }
      });
    }
  }
}

void unpack_row(const ggml_tensor& weights, std::size_t row, std::uint8_t* out) {
  const std::size_t row_bytes = weights.nb[1];
  const auto* const data = static_cast<const std::uint8_t*>(weights.data);
  if (row >= rows_in_panels(weights.ne[1])) {
    std::memcpy(out, data + (row * row_bytes), row_bytes);
    return;
  }
  const std::uint8_t* const panel = data + (rows_in_panels(row) * row_bytes);
  for_each_unit(*find_layout(weights.type), row_bytes, [&](Unit unit, std::size_t offset) {
    copy_unit(unit, false, panel + (offset * kPanelRows) + (row % kPanelRows * bytes_of(unit)),
              out + offset);
  });
}

}  // namespace baton::kernels
