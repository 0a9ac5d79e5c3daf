// One small unpacker for each type in panels.cpp. Highway includes this once for each target.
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

#include "kernels/panels.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {

/// One block of as many of a panel's rows as a vector has lanes. Offsets are those of the fields
/// in ggml's block.
struct Strip {
  const std::uint8_t* block;
  std::size_t first_row;

  HWY_INLINE const std::uint8_t* at(std::size_t offset, std::size_t unit) const {
    return block + (offset * kPanelRows) + (kLanes == kPanelRows ? 0 : first_row * unit);
  }
  HWY_INLINE WordVec word(std::size_t offset) const {
    return hn::BitCast(Words(), hn::LoadU(Bytes(), at(offset, 4)));
  }
  HWY_INLINE WordVec byte(std::size_t offset) const {
    return hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<std::uint8_t, Words>(), at(offset, 1)));
  }
  HWY_INLINE FloatVec half(std::size_t offset) const {
    return load_floats<hwy::float16_t>(at(offset, 2));
  }
};

/// In each byte, moves the `count` bits from bit `from` to bit `to`, and clears the others.
HWY_INLINE WordVec bits(WordVec words, std::size_t from, unsigned count, unsigned to = 0) {
  const WordVec mask = hn::Set(Words(), (((1U << count) - 1) << to) * 0x01010101U);
  if (__builtin_constant_p(from) != 0) {
    const int down = static_cast<int>(from) - static_cast<int>(to);
    return mask & (down >= 0 ? hn::ShiftRightSame(words, down) : hn::ShiftLeftSame(words, -down));
  }
  const WordVec distance = hn::Set(Words(), static_cast<std::uint32_t>(from - to) % 32);
  return mask & (to == 0 ? hn::Shr(words, distance) : hn::Ror(words, distance));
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

template <std::size_t Values, std::size_t BlockBytes, std::size_t Group, int Largest, int Bias>
struct Format {
  static constexpr std::size_t kValues = Values;
  static constexpr std::size_t kBytes = BlockBytes;
  static constexpr std::size_t kGroup = Group;
  static constexpr int kLargest = Largest;
  static constexpr int kBias = Bias;
  /// A type has either a bias or minimums.
  static constexpr bool kHasMinimum = Bias == 0;
};

struct Q4_0 : Format<32, 18, 32, 15, 8> {
  static HWY_INLINE WordVec quants(Strip s, std::size_t /*g*/, std::size_t j) {
    return nibbles(s, 2, j);
  }
  static HWY_INLINE FloatVec scale(Strip s, std::size_t /*g*/) { return s.half(0); }
};

struct Q4_1 : Format<32, 20, 32, 15, 0> {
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

struct Q8_0 : Format<32, 34, 32, 255, 128> {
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

/// Calls `use` with the unpacker of a type that has a panel layout.
template <typename Use>
HWY_INLINE void with_unpacker(ggml_type type, const Use& use) {
  // clang-format off
  switch (type) {
    case GGML_TYPE_Q4_0: use(Q4_0()); break;
    case GGML_TYPE_Q4_1: use(Q4_1()); break;
    case GGML_TYPE_Q5_0: use(Q5_0()); break;
    case GGML_TYPE_Q5_1: use(Q5_1()); break;
    case GGML_TYPE_Q8_0: use(Q8_0()); break;
    case GGML_TYPE_Q2_K: use(Q2_K()); break;
    case GGML_TYPE_Q3_K: use(Q3_K()); break;
    case GGML_TYPE_Q4_K: use(Q4_K()); break;
    case GGML_TYPE_Q5_K: use(Q5_K()); break;
    case GGML_TYPE_Q6_K: use(Q6_K()); break;
    case GGML_TYPE_IQ4_NL: use(IQ4_NL()); break;
    case GGML_TYPE_IQ4_XS: use(IQ4_XS()); break;
    case GGML_TYPE_MXFP4: use(MXFP4()); break;
    default: GGML_ABORT("no unpacker for this type");
  }
  // clang-format on
}

}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
