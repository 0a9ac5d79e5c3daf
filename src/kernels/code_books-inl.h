// The unpackers of the types whose quants are indexes into a code book. Highway includes this once
// for each target. Each says where the low bytes of a span's indexes lie, and what their high bytes
// are; span_reader-inl.h looks them up, and `span` makes weights of the entries.

#if defined(BATON_KERNELS_CODE_BOOKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CODE_BOOKS_INL_H
#undef BATON_KERNELS_CODE_BOOKS_INL_H
#else
#define BATON_KERNELS_CODE_BOOKS_INL_H
#endif

#include <array>

#include "kernels/code_books.h"
#include "kernels/unpack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {

HWY_INLINE WordVec splat(std::uint32_t word) { return hn::Set(Words(), word); }

/// One span's look-ups. A row has four indexes for each word of low bytes.
struct Found {
  alignas(64) std::array<std::uint16_t, 8 * kLanes> indexes;
  /// Two to a word, and a row in each lane.
  std::array<std::uint32_t, 4 * kLanes> entries;
};

HWY_INLINE WordVec found_word(const Found& found, std::size_t i) {
  return hn::Load(Words(), &found.entries[i * kLanes]);
}

/// The book has `Size` entries of `2 * PerByte` weights. A block's indexes start at `First`, and
/// those of each span are `Stride` bytes further.
template <std::size_t Size, std::size_t PerByte, std::size_t First, std::size_t Stride>
struct Indexes {
  static constexpr std::size_t kBookSize = Size;
  static constexpr std::size_t kIndexWords = 4 / PerByte;

  static constexpr std::size_t low_bytes_at(std::size_t i) { return First + (Stride * i); }
  /// For the span's `n`th word of low bytes.
  static HWY_INLINE WordVec high_bytes(Strip /*s*/, std::size_t /*i*/, std::size_t /*n*/) {
    return splat(0);
  }
};

/// The level for the low nibble of each byte, whose top bit is clear unless `HasTopBits`.
template <bool HasTopBits>
HWY_INLINE WordVec level_of(const CodeBook& book, WordVec bytes) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  // With the table four times over, the other bits of an index do not matter.
  return {_mm512_permutexvar_epi8(bytes.raw, hn::LoadDup128(Bytes(), book.levels.data()).raw)};
#else
  // PSHUFB looks only at the low nibble and the top bit.
  constexpr bool kShuffles = HWY_ARCH_X86 && HWY_TARGET < HWY_SSE2;
  return look_up(book.levels, kShuffles && !HasTopBits ? bytes : bits(bytes, 0, 4));
#endif
}

/// 32 weights as fields from a code book, and signs as panels.cpp places them.
template <std::size_t PerByte>
struct SignedFields {
  HWY_INLINE SignedFields(Strip s, const Found& entries) : book(s.book), found(&entries) {}

  HWY_INLINE WordVec quants(std::size_t j) const {
    constexpr std::size_t kPerNibble = PerByte / 2;
    constexpr unsigned kWidth = PerByte == 4 ? 2 : 3;
    const std::size_t within = j % kPerNibble;
    const std::size_t turn = (j / PerByte * kPerNibble) + within;
    const WordVec word = found_word(*found, j / PerByte);
    const WordVec fields =
        PerByte == 4 ? hn::ShiftRightSame(word, static_cast<int>(2 * within)) & splat(0x33333333U)
                     : word;
    const WordVec moved = turn <= kWidth ? hn::ShiftLeftSame(signs, static_cast<int>(kWidth - turn))
                                         : hn::ShiftRight<1>(signs);
    const WordVec nibbles = hn::OrAnd(fields, moved, splat(0x11111111U << kWidth));
    return level_of<PerByte == 2>(*book,
                                  j % PerByte < kPerNibble ? nibbles : hn::ShiftRight<4>(nibbles));
  }

  const CodeBook* book;
  const Found* found;
  WordVec signs;
};

/// The bits that stored signs hide in the parity of each 8, each in the place of the first of
/// those.
template <std::size_t PerByte>
HWY_INLINE WordVec hidden_bits(WordVec stored) {
  WordVec parity = stored ^ hn::ShiftRight<8>(stored);
  parity ^= hn::ShiftRight<4>(parity);
  parity ^= hn::ShiftRight<(PerByte == 4 ? 1 : 16)>(parity);
  return parity & splat(PerByte == 4 ? 0x00050005U : 0x0000000FU);
}

/// The scale of a group, which is an odd number of the block's units.
HWY_INLINE FloatVec odd_scale(FloatVec block_scale, float unit, WordVec number) {
  return block_scale *
         hn::MulAdd(to_floats(number), hn::Set(Floats(), 2 * unit), hn::Set(Floats(), unit));
}

template <ggml_type Type, std::size_t BlockBytes, std::size_t Group, std::size_t PerByte>
struct BookFormat
    : Format<256, BlockBytes, Group, 2 * level_bias(Type), level_bias(Type), Unpacking::kDear> {
  static constexpr std::size_t kPerByte = PerByte;
  static constexpr int kLargestInput = Type == GGML_TYPE_IQ3_S ? 127 : 63;
};

/// A span with one scale.
template <std::size_t PerByte>
struct OneScale : SignedFields<PerByte> {
  using SignedFields<PerByte>::SignedFields;
  HWY_INLINE FloatVec scale(std::size_t /*g*/) const { return factor; }
  FloatVec factor;
};

/// A span of IQ2 with a nibble of scale for each half, in the byte at `offset`.
struct TwoScales : SignedFields<4> {
  HWY_INLINE TwoScales(Strip s, const Found& entries, std::size_t offset)
      : SignedFields(s, entries), block_scale(s.half(0)), scales(s.byte(offset)) {}
  HWY_INLINE FloatVec scale(std::size_t g) const {
    return odd_scale(block_scale, 0.125F, bits(scales, 4 * g, 4));
  }
  FloatVec block_scale;
  WordVec scales;
};

struct IQ2_XXS : BookFormat<GGML_TYPE_IQ2_XXS, 66, 32, 4>, Indexes<256, 4, 2, 8> {
  static HWY_INLINE OneScale<4> span(Strip s, std::size_t i, const Found& found) {
    OneScale<4> own(s, found);
    const WordVec hidden = hidden_bits<4>(s.word(6 + (8 * i)));
    own.signs = s.word(6 + (8 * i)) ^ hidden;
    own.factor = odd_scale(s.half(0), 0.125F, (hidden | hn::ShiftRight<15>(hidden)) & splat(15));
    return own;
  }
};

struct IQ2_XS : BookFormat<GGML_TYPE_IQ2_XS, 74, 16, 4>, Indexes<512, 4, 2, 8> {
  static HWY_INLINE WordVec high_bytes(Strip s, std::size_t i, std::size_t /*n*/) {
    const WordVec hidden = hidden_bits<4>(s.word(6 + (8 * i)));
    return bits(hidden | hn::ShiftLeft<6>(hidden), 0, 1);
  }
  static HWY_INLINE TwoScales span(Strip s, std::size_t i, const Found& found) {
    TwoScales own(s, found, 66 + i);
    own.signs = s.word(6 + (8 * i)) ^ hidden_bits<4>(s.word(6 + (8 * i)));
    return own;
  }
};

struct IQ2_S : BookFormat<GGML_TYPE_IQ2_S, 82, 16, 4>, Indexes<1024, 4, 2, 4> {
  static HWY_INLINE WordVec high_bytes(Strip s, std::size_t i, std::size_t /*n*/) {
    return bits(s.word(66 + (4 * (i / 4))), 2 * (i % 4), 2);
  }
  static HWY_INLINE TwoScales span(Strip s, std::size_t i, const Found& found) {
    TwoScales own(s, found, 74 + i);
    own.signs = s.word(34 + (4 * i));
    return own;
  }
};

struct IQ3_XXS : BookFormat<GGML_TYPE_IQ3_XXS, 98, 32, 2>, Indexes<256, 2, 2, 8> {
  static HWY_INLINE OneScale<2> span(Strip s, std::size_t i, const Found& found) {
    OneScale<2> own(s, found);
    const WordVec hidden = hidden_bits<2>(s.word(66 + (4 * i)));
    own.signs = s.word(66 + (4 * i)) ^ hidden;
    own.factor = odd_scale(s.half(0), 0.25F, hidden);
    return own;
  }
};

struct IQ3_S : BookFormat<GGML_TYPE_IQ3_S, 110, 32, 2>, Indexes<512, 2, 2, 8> {
  static HWY_INLINE WordVec high_bytes(Strip s, std::size_t i, std::size_t n) {
    return bits(s.word(66 + (4 * (i / 4))), (2 * (i % 4)) + n, 1);
  }
  static HWY_INLINE OneScale<2> span(Strip s, std::size_t i, const Found& found) {
    OneScale<2> own(s, found);
    own.signs = s.word(74 + (4 * i));
    own.factor = odd_scale(s.half(0), 1, bits(s.byte(106 + (i / 2)), 4 * (i % 2), 4));
    return own;
  }
};

/// A weight of IQ1 is -1, 0 or 1, plus or minus an eighth. Here that shift is the group's minimum.
struct IQ1_S : Format<256, 50, 32, 2, 0, Unpacking::kDear>, Indexes<2048, 4, 2, 4> {
  static constexpr std::size_t kPerByte = 4;

  struct Span {
    HWY_INLINE WordVec quants(std::size_t j) const {
      return bits(found_word(*found, j / 4), 2 * (j % 4), 2);
    }
    HWY_INLINE FloatVec scale(std::size_t /*g*/) const { return factor; }
    HWY_INLINE FloatVec minimum(std::size_t /*g*/) const {
      return factor * hn::MulAdd(to_floats(hn::ShiftRight<15>(extra)), hn::Set(Floats(), 0.25F),
                                 hn::Set(Floats(), 0.875F));
    }
    const Found* found;
    WordVec extra;
    FloatVec factor;
  };

  static HWY_INLINE WordVec high_bytes(Strip s, std::size_t i, std::size_t /*n*/) {
    // Four times three bits go to a byte each.
    const WordVec extra = s.two_bytes(34 + (2 * i));
    const WordVec pairs = (extra & splat(0x3F)) | (hn::ShiftLeft<10>(extra) & splat(0x3F0000));
    return bits(pairs | hn::ShiftLeft<5>(pairs & splat(0x380038)), 0, 3);
  }
  static HWY_INLINE Span span(Strip s, std::size_t i, const Found& found) {
    const WordVec extra = s.two_bytes(34 + (2 * i));
    return {&found, extra, odd_scale(s.half(0), 1, hn::ShiftRight<12>(extra) & splat(7))};
  }
};

/// Each 8 weights have their own shift, so the quants count in eighths.
struct IQ1_M : Format<256, 56, 16, 18, 9, Unpacking::kDear>, Indexes<2048, 4, 0, 4> {
  static constexpr std::size_t kPerByte = 4;

  struct Span {
    HWY_INLINE WordVec quants(std::size_t j) const {
      const WordVec own = hn::ShiftRightSame(hn::Not(extra), static_cast<int>(8 * (j / 4)));
      const WordVec ups =
          (hn::ShiftRight<2>(own) & splat(2)) | (hn::ShiftLeft<10>(own) & splat(0x20000));
      return bits(found_word(*found, j / 4), 2 * (j % 4), 2, 3) | ups | hn::ShiftLeft<8>(ups);
    }
    HWY_INLINE FloatVec scale(std::size_t g) const {
      return odd_scale(block_scale, 0.125F,
                       hn::ShiftRightSame(scales, static_cast<int>(3 * g)) & splat(7));
    }
    const Found* found;
    /// For each 8 weights, a nibble with the high bits of their index and the sign of their shift.
    WordVec extra;
    WordVec scales;
    FloatVec block_scale;
  };

  static HWY_INLINE WordVec high_bytes(Strip s, std::size_t i, std::size_t /*n*/) {
    const WordVec extra = s.two_bytes(32 + (2 * i));
    const WordVec pairs = (extra | hn::ShiftLeft<8>(extra)) & splat(0x00FF00FF);
    return bits(pairs | hn::ShiftLeft<4>(pairs), 0, 3);
  }
  static HWY_INLINE Span span(Strip s, std::size_t i, const Found& found) {
    // The block's scale is in the top nibbles of its last four pairs of bytes.
    WordVec half = splat(0);
    BATON_UNROLL for (std::size_t n = 0; n < 4; ++n) {
      half |= hn::ShiftRightSame(s.two_bytes(48 + (2 * n)) & splat(0xF000),
                                 static_cast<int>(12 - (4 * n)));
    }
    const hn::Rebind<hwy::float16_t, Floats> halves;
    return {
        &found, s.two_bytes(32 + (2 * i)),
        hn::ShiftRightSame(s.two_bytes(48 + (2 * (i / 2))), static_cast<int>(6 * (i % 2))),
        hn::PromoteTo(
            Floats(),
            hn::BitCast(halves, hn::TruncateTo(hn::RebindToUnsigned<decltype(halves)>(), half)))};
  }
};

}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
