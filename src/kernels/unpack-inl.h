// One small unpacker for each type in panels.cpp that has no code book. Highway includes this once
// for each target.
//
// A block holds groups of 16 or 32 weights, and a weight is `scale * (quant - kBias) - minimum`.
// For the rows of a strip, `quants(strip, g, j)` gives quants 4j to 4j+3 of group g, one row in
// each lane, and `scale` and `minimum` give the group's factors.

#if defined(BATON_KERNELS_UNPACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_UNPACK_INL_H
#undef BATON_KERNELS_UNPACK_INL_H
#else
#define BATON_KERNELS_UNPACK_INL_H
#endif

#include <array>

#include "kernels/code_books.h"
#include "kernels/panels.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {

/// One block of as many of a panel's rows as a vector has lanes. Offsets are those of the fields
/// in ggml's block.
struct Strip {
  const std::uint8_t* block;
  std::size_t first_row;
  const CodeBook* book;

  HWY_INLINE const std::uint8_t* at(std::size_t offset, std::size_t unit) const {
    return block + (offset * kPanelRows) + (kLanes == kPanelRows ? 0 : first_row * unit);
  }
  HWY_INLINE WordVec word(std::size_t offset) const {
    return hn::BitCast(Words(), hn::LoadU(Bytes(), at(offset, 4)));
  }
  HWY_INLINE WordVec byte(std::size_t offset) const {
    return hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<std::uint8_t, Words>(), at(offset, 1)));
  }
  HWY_INLINE WordVec two_bytes(std::size_t offset) const {
    return hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<std::uint16_t, Words>(),
                                            reinterpret_cast<const std::uint16_t*>(at(offset, 2))));
  }
  HWY_INLINE FloatVec half(std::size_t offset) const {
    return load_floats<hwy::float16_t>(at(offset, 2));
  }
};

/// In each byte, moves the `count` bits from bit `from` to bit `to`, and clears the others.
HWY_INLINE WordVec bits(WordVec words, std::size_t from, unsigned count, unsigned to = 0) {
  const WordVec mask = hn::Set(Words(), (((1U << count) - 1) << to) * 0x01010101U);
  // A rotation serves either direction, but only AVX-512 has one. Elsewhere the branch is cheaper,
  // and the compiler drops it once a loop is unrolled.
  if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 && __builtin_constant_p(from) == 0)
    return mask & hn::Ror(words, hn::Set(Words(), static_cast<std::uint32_t>(from - to) % 32));
  const int down = static_cast<int>(from) - static_cast<int>(to);
  return mask &
         (to == 0 || down >= 0 ? hn::ShiftRightSame(words, down) : hn::ShiftLeftSame(words, -down));
}

HWY_INLINE FloatVec to_floats(WordVec words, int less = 0) {
  return hn::ConvertTo(Floats(), hn::BitCast(Ints(), words) - hn::Set(Ints(), less));
}

/// Quad `j` of 32 quants whose first 16 are the low nibbles of the 16 bytes at `offset`.
HWY_INLINE WordVec nibbles(Strip s, std::size_t offset, std::size_t j) {
  return bits(s.word(offset + (4 * (j % 4))), 4 * (j / 4), 4);
}

HWY_INLINE WordVec look_up(const std::array<std::uint8_t, 16>& table, WordVec indexes) {
  return hn::BitCast(Words(), hn::TableLookupBytes(hn::LoadDup128(Bytes(), table.data()),
                                                   hn::BitCast(Bytes(), indexes)));
}

/// What a format's quants cost to get, beside multiplying them by a few columns.
enum class Unpacking { kCheap, kMiddling, kDear };

template <std::size_t Values, std::size_t BlockBytes, std::size_t Group, int Largest, int Bias,
          Unpacking Cost = Unpacking::kMiddling>
struct Format {
  static constexpr std::size_t kValues = Values;
  static constexpr std::size_t kBytes = BlockBytes;
  static constexpr std::size_t kGroup = Group;
  static constexpr int kLargest = Largest;
  static constexpr int kBias = Bias;
  /// Inputs are rounded to this many steps each way. Types whose levels fill a byte, and which ggml
  /// gives only one scale for 256 inputs, take 7 bits: twice as many products then fit a 16-bit
  /// sum.
  static constexpr int kLargestInput = 127;
  /// A type has either a bias or minimums.
  static constexpr bool kHasMinimum = Bias == 0;
  /// If a byte holds several neighbouring weights, a quad has one from each of four bytes. The
  /// inputs are put in the same order.
  static constexpr std::size_t kPerByte = 1;
  static constexpr Unpacking kUnpacking = Cost;
};

/// The weights 32i to 32i+31 of a strip's block, which meet one block of an input. `j` counts its
/// 8 quads, and `g` its one or two groups. A format with a code book brings its own.
template <typename F>
struct SpanOf {
  static constexpr std::size_t kGroups = 32 / F::kGroup;
  static constexpr std::size_t kQuads = F::kGroup / 4;

  HWY_INLINE WordVec quants(std::size_t j) const {
    return F::quants(strip, (i * kGroups) + (j / kQuads), j % kQuads);
  }
  HWY_INLINE FloatVec scale(std::size_t g) const { return F::scale(strip, (i * kGroups) + g); }
  HWY_INLINE FloatVec minimum(std::size_t g) const { return F::minimum(strip, (i * kGroups) + g); }

  Strip strip;
  std::size_t i;
};

struct Q1_0 : Format<128, 18, 32, 2, 1, Unpacking::kCheap> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    return bits(s.word(2 + (4 * g)), j, 1, 1);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) { return s.half(0); }
};

struct Q2_0 : Format<64, 18, 32, 3, 1, Unpacking::kCheap> {
  static constexpr std::size_t kPerByte = 4;
  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    return bits(s.word(2 + (8 * g) + (4 * (j / 4))), 2 * (j % 4), 2);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) { return s.half(0); }
};

struct Q4_0 : Format<32, 18, 32, 15, 8, Unpacking::kCheap> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t /*g*/, std::size_t j) {
    return nibbles(s, 2, j);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) { return s.half(0); }
};

struct Q4_1 : Format<32, 20, 32, 15, 0, Unpacking::kCheap> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t /*g*/, std::size_t j) {
    return nibbles(s, 4, j);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) { return s.half(0); }
  static HWY_INLINE FloatVec minimum(Strip s, std::size_t /*g*/) { return hn::Neg(s.half(2)); }
};

struct Q5_0 : Format<32, 22, 32, 31, 16> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t /*g*/, std::size_t j) {
    return nibbles(s, 6, j) | bits(s.word(2), j, 1, 4);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) { return s.half(0); }
};

struct Q5_1 : Format<32, 24, 32, 31, 0> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t /*g*/, std::size_t j) {
    return nibbles(s, 8, j) | bits(s.word(4), j, 1, 4);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) { return s.half(0); }
  static HWY_INLINE FloatVec minimum(Strip s, std::size_t /*g*/) { return hn::Neg(s.half(2)); }
};

struct Q8_0 : Format<32, 34, 32, 255, 128, Unpacking::kCheap> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t /*g*/, std::size_t j) {
    return s.word(2 + (4 * j)) ^ hn::Set(Words(), 0x80808080U);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) { return s.half(0); }
};

/// Quad `j` of group `g` of 16, from the 64 bytes of two-bit fields at `offset`.
HWY_INLINE WordVec two_bits(Strip s, std::size_t offset, std::size_t g, std::size_t j,
                            unsigned to = 0) {
  return bits(s.word(offset + (32 * (g / 8)) + (16 * (g % 2)) + (4 * j)), g % 8 / 2 * 2, 2, to);
}

struct Q2_K : Format<256, 84, 16, 3, 0> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    return two_bits(s, 16, g, j);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t g) {
    return s.half(80) * to_floats(bits(s.byte(g), 0, 4));
  }
  static HWY_INLINE FloatVec minimum(Strip s, std::size_t g) {
    return s.half(82) * to_floats(bits(s.byte(g), 4, 4));
  }
};

struct Q3_K : Format<256, 110, 16, 7, 4> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    return two_bits(s, 32, g, j) | bits(s.word((16 * (g % 2)) + (4 * j)), g / 2, 1, 2);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t g) {
    const WordVec low = bits(s.byte(96 + (g % 8)), 4 * (g / 8), 4);
    return s.half(108) * to_floats(low | bits(s.byte(104 + (g % 4)), 2 * (g / 4), 2, 4), 32);
  }
};

/// The six-bit scales and minimums that Q4_K and Q5_K share.
struct SixBitFactors {
  static HWY_INLINE FloatVec factor(Strip s, std::size_t g, std::size_t which) {
    const WordVec own = s.byte(4 + (4 * which) + (g % 4));
    const WordVec value =
        g < 4 ? bits(own, 0, 6) : bits(s.byte(8 + g), 4 * which, 4) | bits(own, 6, 2, 4);
    return s.half(2 * which) * to_floats(value);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t g) { return factor(s, g, 0); }
  static HWY_INLINE FloatVec minimum(Strip s, std::size_t g) { return factor(s, g, 1); }
};

struct Q4_K : Format<256, 144, 32, 15, 0>, SixBitFactors {
  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    return bits(s.word(16 + (32 * (g / 2)) + (4 * j)), 4 * (g % 2), 4);
  }
};

struct Q5_K : Format<256, 176, 32, 31, 0>, SixBitFactors {
  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    return bits(s.word(48 + (32 * (g / 2)) + (4 * j)), 4 * (g % 2), 4) |
           bits(s.word(16 + (4 * j)), g, 1, 4);
  }
};

struct Q6_K : Format<256, 210, 16, 63, 32> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    return bits(s.word((64 * (g / 8)) + (16 * (g % 4)) + (4 * j)), g & 4, 4) |
           two_bits(s, 128, g, j, 4);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t g) {
    const auto stored = hn::LoadU(hn::Rebind<std::int8_t, Ints>(),
                                  reinterpret_cast<const std::int8_t*>(s.at(192 + g, 1)));
    return s.half(208) * hn::ConvertTo(Floats(), hn::PromoteTo(Ints(), stored));
  }
};

/// IQ4's sixteen levels, plus 128.
inline constexpr std::array<std::uint8_t, 16> kIq4Levels = {1,   24,  45,  63,  79,  93,  106, 118,
                                                            129, 141, 153, 166, 181, 197, 217, 241};

struct IQ4_NL : Format<32, 18, 32, 255, 128> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t /*g*/, std::size_t j) {
    return look_up(kIq4Levels, nibbles(s, 2, j));
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) { return s.half(0); }
};

struct IQ4_XS : Format<256, 136, 32, 255, 128> {
  static constexpr int kLargestInput = 63;
  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    return look_up(kIq4Levels, nibbles(s, 8 + (16 * g), j));
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t g) {
    const WordVec low = bits(s.byte(4 + (g / 2)), 4 * (g % 2), 4);
    return s.half(0) * to_floats(low | bits(s.byte(2 + (g / 4)), 2 * (g % 4), 2, 4), 32);
  }
};

struct MXFP4 : Format<32, 17, 32, 24, 12> {
  /// Twice the values of FP4, plus 12.
  static constexpr std::array<std::uint8_t, 16> kLevels = {12, 13, 14, 15, 16, 18, 20, 24,
                                                           12, 11, 10, 9,  8,  6,  4,  0};
  static HWY_INLINE WordVec quants(Strip s, std::size_t /*g*/, std::size_t j) {
    return look_up(kLevels, nibbles(s, 1, j));
  }
  /// 2 to the power of the stored exponent less 128. The two smallest are subnormal, and become 0.
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) {
    const WordVec one = hn::Set(Words(), 1U);
    return hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::Max(s.byte(0), one) - one));
  }
};

struct NVFP4 : Format<64, 36, 16, 24, 12> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    return look_up(MXFP4::kLevels, bits(s.word(4 + (8 * g) + (4 * (j % 2))), 4 * (j / 2), 4));
  }
  /// Half of an unsigned float with 4 bits of exponent and 3 of mantissa. Its NaN counts as 0.
  static HWY_INLINE FloatVec scale(Strip s, std::size_t g) {
    const WordVec stored =
        hn::IfThenZeroElse(s.byte(g) == hn::Set(Words(), 0x7FU), bits(s.byte(g), 0, 7));
    const FloatVec normal =
        hn::BitCast(Floats(), hn::ShiftLeft<20>(stored) + hn::Set(Words(), 119U << 23));
    return hn::IfThenElse(to_floats(stored) < hn::Set(Floats(), 8.0F),
                          to_floats(stored) * hn::Set(Floats(), 1.0F / 1024), normal);
  }
};

struct TQ1_0 : Format<256, 54, 32, 2, 1, Unpacking::kDear> {
  /// Digit `n` of each byte, which is a fraction in base 3.
  static HWY_INLINE WordVec digit(WordVec words, std::size_t n) {
    constexpr std::array<std::uint16_t, 5> kPowers = {1, 3, 9, 27, 81};
    const hn::Repartition<std::uint16_t, Words> pairs;
    const auto of_high_bytes = [&](WordVec bytes) {
      const auto moved =
          hn::BitCast(pairs, bytes & hn::Set(Words(), 0xFF00FF00U)) * hn::Set(pairs, kPowers[n]);
      return hn::BitCast(Words(), hn::MulHigh(moved, hn::Set(pairs, 3)));
    };
    return of_high_bytes(hn::ShiftLeft<8>(words)) | hn::ShiftLeft<8>(of_high_bytes(words));
  }
  /// Runs of 32, 16 and 4 bytes give their first digits, then their second, and so on.
  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    if (g < 5) return digit(s.word(4 * j), g);
    if (g == 7 && j >= 4) return digit(s.word(48), j - 4);
    return digit(s.word(32 + (4 * (j % 4))), (2 * (g - 5)) + (j / 4));
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) { return s.half(52); }
};

struct TQ2_0 : Format<256, 66, 32, 3, 1, Unpacking::kCheap> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    return bits(s.word((32 * (g / 4)) + (4 * j)), 2 * (g % 4), 2);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) { return s.half(64); }
};

/// Not one of ggml's types: what a format `F` is unpacked to, if many columns will meet it.
template <std::size_t Group, int Largest, int Bias>
struct Unpacked : Format<32, 32 + (128 / Group * (Bias == 0 ? 2 : 1)), Group, Largest, Bias,
                         Unpacking::kCheap> {
  static constexpr std::size_t kScales = 32;
  static constexpr std::size_t kMinimums = kScales + (128 / Group);

  static HWY_INLINE WordVec quants(Strip s, std::size_t g, std::size_t j) {
    return s.word((g * Group) + (4 * j));
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t g) {
    return hn::BitCast(Floats(), s.word(kScales + (4 * g)));
  }
  static HWY_INLINE FloatVec minimum(Strip s, std::size_t g) {
    return hn::BitCast(Floats(), s.word(kMinimums + (4 * g)));
  }
};

}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
