#pragma once

#include <ggml.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace baton::kernels {

/// The patterns that the indexes of an IQ1, IQ2 or IQ3 type stand for. An entry is 16 bits: a
/// field of 2 bits for each of 8 weights or, in IQ3, of 4 bits for each of 4. A field is the rank
/// of the weight's value among all that the book has.
struct CodeBook {
  static constexpr std::size_t kMostEntries = 2048;

  std::array<std::uint16_t, kMostEntries> entries;
  /// The entries' low bytes, and their high bytes, for CPUs that look bytes up in registers.
  alignas(64) std::array<std::array<std::uint8_t, kMostEntries>, 2> planes;
  /// The weight, plus `level_bias`, for a nibble that has a field and just above it a sign.
  std::array<std::uint8_t, 16> levels;
};

/// No value in the type's book is larger than this.
constexpr int level_bias(ggml_type type) { return type == GGML_TYPE_IQ3_S ? 15 : 64; }

/// Found on first use, by having the linked ggml dequantize each index. Null for another type.
const CodeBook* code_book(ggml_type type);

}  // namespace baton::kernels
