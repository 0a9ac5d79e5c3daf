#include "kernels/panels.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <vector>

#include "kernels/bit_map.h"

namespace baton::kernels {
namespace {

using Bits = std::uint64_t;

/// Moves bit i of a word to bit `place(i)`.
Bits move_bits(Bits word, const auto& place) {
  Bits result = 0;
  for (unsigned bit = 0; bit < 32; ++bit) result |= (word >> bit & 1) << place(bit);
  return result;
}

/// Bit 4j+b moves to bit j of byte b, beside the quant or the index that it extends.
Bits spread_bits(Bits word) {
  return move_bits(word, [](unsigned bit) { return (8 * (bit % 4)) + (bit / 4); });
}

/// The same for pairs of bits.
Bits spread_pairs(Bits word) {
  return move_bits(word,
                   [](unsigned bit) { return (8 * (bit / 2 % 4)) + (2 * (bit / 8)) + (bit % 2); });
}

/// The sign of each of 32 weights moves to the nibble in which code_books-inl.h has the weight's
/// field, if a byte of the code book holds `PerByte` fields. Four nibbles share each place.
template <unsigned PerByte>
Bits place_signs(Bits word) {
  return move_bits(word, [](unsigned weight) {
    constexpr unsigned kPerNibble = PerByte / 2;
    const unsigned byte = weight / PerByte % 4;
    const unsigned field = weight % PerByte;
    const unsigned turn = (weight / (4 * PerByte) * kPerNibble) + (field % kPerNibble);
    return (8 * byte) + (4 * (field / kPerNibble)) + turn;
  });
}

/// The same for 4 times 7 signs, and 4 bits of something else. The eighth sign of each 8 makes
/// their parity even. So it is written out, and one of the other bits flips the first sign: the
/// parity then gives that bit back.
template <unsigned PerByte>
Bits place_seven_signs(Bits word) {
  Bits signs = 0;
  for (unsigned i = 0; i < 4; ++i) {
    const Bits seven = word >> (7 * i) & 127;
    signs |= ((seven | (Bits{std::popcount(seven) & 1U} << 7)) ^ (word >> (28 + i) & 1)) << (8 * i);
  }
  return place_signs<PerByte>(signs);
}

Bits recode_iq2_xxs(Bits group) {
  return (group & 0xFFFFFFFF) | (place_seven_signs<4>(group >> 32) << 32);
}

/// Becomes as IQ2_XXS, with the ninth bits of indexes 0, 2, 1 and 3 for a scale.
Bits recode_iq2_xs(Bits group) {
  Bits result = 0;
  for (unsigned i = 0; i < 4; ++i, group >>= 16) {
    result |= ((group & 255) << (8 * i)) | ((group >> 9 & 127) << (32 + (7 * i))) |
              ((group >> 8 & 1) << (60 + (2 * (i % 2)) + (i / 2)));
  }
  return recode_iq2_xxs(result);
}

/// How the bits of a field are kept, where ggml's order would be slow to unpack.
struct Recoding {
  Recoding(std::size_t bytes, Bits (*definition)(Bits))
      : pack(bytes, definition), unpack(pack.inverse()) {}

  BitMap pack;
  BitMap unpack;
};

/// `count` units of `unit` bytes. The rows of a panel take turns, a unit each.
struct Field {
  std::size_t unit = 1;
  std::size_t count = 0;
  const Recoding* recoding = nullptr;
};

using Layout = std::vector<Field>;

/// The fields of ggml's blocks, in order. The unpackers read them.
const std::map<ggml_type, Layout>& layouts() {
  static const Recoding spread(4, spread_bits);
  static const Recoding pairs(4, spread_pairs);
  static const Recoding iq2_xxs(8, recode_iq2_xxs);
  static const Recoding iq2_xs(8, recode_iq2_xs);
  static const Recoding iq2_s(4, place_signs<4>);
  static const Recoding iq3_xxs(4, place_seven_signs<2>);
  static const Recoding iq3_s(4, place_signs<2>);
  static const std::map<ggml_type, Layout> all = {
      {GGML_TYPE_Q1_0, {{2, 1}, {4, 4, &spread}}},
      {kTypeQ2_0, {{2, 1}, {4, 4}}},
      {GGML_TYPE_Q4_0, {{2, 1}, {4, 4}}},
      {GGML_TYPE_Q4_1, {{2, 2}, {4, 4}}},
      {GGML_TYPE_Q5_0, {{2, 1}, {4, 1, &spread}, {4, 4}}},
      {GGML_TYPE_Q5_1, {{2, 2}, {4, 1, &spread}, {4, 4}}},
      {GGML_TYPE_Q8_0, {{2, 1}, {4, 8}}},
      {GGML_TYPE_Q2_K, {{1, 16}, {4, 16}, {2, 2}}},
      {GGML_TYPE_Q3_K, {{4, 24}, {1, 12}, {2, 1}}},
      {GGML_TYPE_Q4_K, {{2, 2}, {1, 12}, {4, 32}}},
      {GGML_TYPE_Q5_K, {{2, 2}, {1, 12}, {4, 40}}},
      {GGML_TYPE_Q6_K, {{4, 48}, {1, 16}, {2, 1}}},
      {GGML_TYPE_IQ1_S, {{2, 1}, {4, 8}, {2, 8}}},
      {GGML_TYPE_IQ1_M, {{4, 8}, {2, 12}}},
      {GGML_TYPE_IQ2_XXS, {{2, 1}, {4, 16, &iq2_xxs}}},
      {GGML_TYPE_IQ2_XS, {{2, 1}, {4, 16, &iq2_xs}, {1, 8}}},
      {GGML_TYPE_IQ2_S, {{2, 1}, {4, 8}, {4, 8, &iq2_s}, {4, 2, &pairs}, {1, 8}}},
      {GGML_TYPE_IQ3_XXS, {{2, 1}, {4, 16}, {4, 8, &iq3_xxs}}},
      {GGML_TYPE_IQ3_S, {{2, 1}, {4, 16}, {4, 2, &spread}, {4, 8, &iq3_s}, {1, 4}}},
      {GGML_TYPE_IQ4_NL, {{2, 1}, {4, 4}}},
      {GGML_TYPE_IQ4_XS, {{2, 1}, {1, 6}, {4, 32}}},
      {GGML_TYPE_MXFP4, {{1, 1}, {4, 4}}},
      {GGML_TYPE_NVFP4, {{1, 4}, {4, 8}}},
      {GGML_TYPE_TQ1_0, {{4, 13}, {2, 1}}},
      {GGML_TYPE_TQ2_0, {{4, 16}, {2, 1}}},
  };
  return all;
}

/// Calls `visit(field, offset)` for each field of each block of a row of `row_bytes`.
void for_each_field(const Layout& layout, std::size_t row_bytes, const auto& visit) {
  for (std::size_t offset = 0; offset < row_bytes;) {
    for (const Field& field : layout) {
      visit(field, offset);
      offset += field.unit * field.count;
    }
  }
}

template <std::size_t Unit>
void interleave(const std::uint8_t* from, std::size_t row_bytes, std::size_t count,
                std::uint8_t* to) {
  for (std::size_t i = 0; i < count; ++i, from += Unit) {
    for (std::size_t row = 0; row < kPanelRows; ++row, to += Unit)
      std::memcpy(to, from + (row * row_bytes), Unit);
  }
}

template <std::size_t Unit>
void separate(const std::uint8_t* from, std::size_t row_bytes, std::size_t count,
              std::uint8_t* to) {
  for (std::size_t i = 0; i < count; ++i, to += Unit) {
    for (std::size_t row = 0; row < kPanelRows; ++row, from += Unit)
      std::memcpy(to + (row * row_bytes), from, Unit);
  }
}

}  // namespace

bool has_panel_layout(ggml_type type) { return layouts().contains(type); }

void pack_panels(ggml_tensor& weights) {
  const Layout& layout = layouts().at(weights.type);
  const std::size_t row_bytes = weights.nb[1];
  std::vector<std::uint8_t> rows(kPanelRows * row_bytes);
  for (std::int64_t matrix = 0; matrix < weights.ne[2] * weights.ne[3]; ++matrix) {
    auto* panel = static_cast<std::uint8_t*>(weights.data) + (matrix * weights.nb[2]);
    for (std::size_t i = 0; i < weights.ne[1] / kPanelRows; ++i, panel += rows.size()) {
      std::memcpy(rows.data(), panel, rows.size());
      for_each_field(layout, row_bytes, [&](const Field& field, std::size_t offset) {
        for (std::size_t row = 0; field.recoding != nullptr && row < kPanelRows; ++row)
          field.recoding->pack.apply(&rows[(row * row_bytes) + offset], field.unit * field.count);
        const auto copy = field.unit == 4   ? interleave<4>
                          : field.unit == 2 ? interleave<2>
                                            : interleave<1>;
        copy(&rows[offset], row_bytes, field.count, panel + (offset * kPanelRows));
      });
    }
  }
}

void unpack_panel(ggml_type type, const std::uint8_t* panel, std::size_t row_bytes,
                  std::uint8_t* out) {
  for_each_field(layouts().at(type), row_bytes, [&](const Field& field, std::size_t offset) {
    const auto copy = field.unit == 4 ? separate<4> : field.unit == 2 ? separate<2> : separate<1>;
    copy(panel + (offset * kPanelRows), row_bytes, field.count, out + offset);
    for (std::size_t row = 0; field.recoding != nullptr && row < kPanelRows; ++row)
      field.recoding->unpack.apply(out + (row * row_bytes) + offset, field.unit * field.count);
  });
}

void unpack_row(const ggml_tensor& weights, std::size_t row, std::uint8_t* out) {
  const std::size_t row_bytes = weights.nb[1];
  const auto* const data = static_cast<const std::uint8_t*>(weights.data);
  if (row >= rows_in_panels(weights.ne[1])) {
    std::memcpy(out, data + (row * row_bytes), row_bytes);
    return;
  }
  const std::uint8_t* const panel = data + (rows_in_panels(row) * row_bytes);
  for_each_field(
      layouts().at(weights.type), row_bytes, [&](const Field& field, std::size_t offset) {
        const std::size_t bytes = field.unit * field.count;
        for (std::size_t at = offset; at < offset + bytes; at += field.unit) {
          std::memcpy(out + at, panel + (at * kPanelRows) + (row % kPanelRows * field.unit),
                      field.unit);
        }
        if (field.recoding != nullptr) field.recoding->unpack.apply(out + offset, bytes);
      });
}

}  // namespace baton::kernels
