// Takes a strip of weights a span at a time. Highway includes this once for each target.

#if defined(BATON_KERNELS_SPAN_READER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_SPAN_READER_INL_H
#undef BATON_KERNELS_SPAN_READER_INL_H
#else
#define BATON_KERNELS_SPAN_READER_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/code_books-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {

template <typename F>
concept HasCodeBook = requires { F::kBookSize; };

/// Gives the spans of a strip, one after the other.
///
/// Without AVX-512's byte permutes, a code book is read by scalar loads, which on most CPUs beat
/// gathers and run beside the vector work. Values take long to pass between the two kinds of
/// register, so the indexes are made two spans ahead, and looked up one span ahead.
template <typename F>
class SpanReader {
 public:
  static constexpr std::size_t kSpans = F::kValues / 32;

  /// `found` is room for two spans' look-ups.
  HWY_INLINE void start(Strip strip, std::size_t length, Found* found) {
    strip_ = strip;
    if constexpr (HasCodeBook<F>) {
      last_block_ = strip.block + (((length / F::kValues) - 1) * kBlockBytes);
      found_ = found;
      make_indexes(0);
      make_indexes(1);
      look_up(0);
    }
  }

  /// Span `i` of the present block. It is valid until the next call.
  HWY_INLINE auto read(std::size_t i) {
    if constexpr (HasCodeBook<F>) {
      look_up(i + 1);
      make_indexes(i + 2);
      return F::span(strip_, i, found_[i % 2]);
    } else {
      return SpanOf<F>{strip_, i};
    }
  }

  HWY_INLINE void next_block() { strip_.block += kBlockBytes; }

 private:
  static constexpr std::size_t kBlockBytes = F::kBytes * kPanelRows;
  static constexpr bool kPermutes = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;

  /// The block that has span `i`, counting on from the present one, or else the last.
  HWY_INLINE Strip strip_of(std::size_t i) const {
    return {std::min(strip_.block + (i / kSpans * kBlockBytes), last_block_), strip_.first_row,
            strip_.book};
  }

  /// Keeps the compiler from moving values between scalar and vector registers one by one.
  static HWY_INLINE void keep_in_memory(auto& values) { asm("" : "+m"(values)); }

  /// Joins the indexes' low and high bytes, unless the low ones can be used as they lie.
  HWY_INLINE void make_indexes([[maybe_unused]] std::size_t i) {
    if constexpr (F::kBookSize > 256 && !kPermutes) {
      const Strip strip = strip_of(i);
      auto* const bytes = reinterpret_cast<std::uint8_t*>(found_[i % 2].indexes.data());
      BATON_UNROLL for (std::size_t n = 0; n < F::kIndexWords; ++n) {
        const auto low = hn::BitCast(Bytes(), strip.word(F::low_bytes_at(i % kSpans) + (4 * n)));
        const auto high = hn::BitCast(Bytes(), F::high_bytes(strip, i % kSpans, n));
        hn::Store(hn::InterleaveLower(Bytes(), low, high), Bytes(), bytes + (8 * kLanes * n));
        hn::Store(hn::InterleaveUpper(Bytes(), low, high), Bytes(),
                  bytes + (8 * kLanes * n) + (4 * kLanes));
      }
      keep_in_memory(found_[i % 2].indexes);
    }
  }

  HWY_INLINE void look_up(std::size_t i) {
    const Strip strip = strip_of(i);
    Found& found = found_[i % 2];
    BATON_UNROLL for (std::size_t n = 0; n < F::kIndexWords; ++n) {
      const std::size_t offset = F::low_bytes_at(i % kSpans) + (4 * n);
      std::uint32_t* const entries = &found.entries[2 * n * kLanes];
      if constexpr (kPermutes) {
        permute(strip.word(offset), F::high_bytes(strip, i % kSpans, n), entries);
      } else if constexpr (F::kBookSize > 256) {
        load_entries(&found.indexes[4 * n * kLanes], entries);
      } else {
        load_entries(strip.at(offset, 4), entries);
      }
    }
  }

  template <typename Index>
  HWY_INLINE void load_entries(const Index* indexes, std::uint32_t* entries) const {
    constexpr unsigned kBits = 8 * sizeof(Index);
    const auto& book = strip_.book->entries;
    BATON_UNROLL for (std::size_t row = 0; row < kLanes; ++row) {
      // Interleaving has divided the four rows of each 128 bits between two vectors.
      const std::size_t first =
          kBits == 8 ? 4 * row : (row / 2 % 2 * 2 * kLanes) + (row / 4 * 8) + (row % 2 * 4);
      hwy::UnsignedFromSize<4 * sizeof(Index)> four = 0;
      std::memcpy(&four, indexes + first, sizeof four);
      BATON_UNROLL for (std::size_t half = 0; half < 2; ++half) {
        const auto two = static_cast<std::uint32_t>(four >> (half * 2 * kBits));
        std::uint32_t& pair = entries[(half * kLanes) + row];
        pair = book[static_cast<Index>(two)] |
               (std::uint32_t{book[static_cast<Index>(two >> kBits)]} << 16);
        keep_in_memory(pair);
      }
    }
  }

  /// One instruction looks 64 bytes up in a page of 128. Each byte is replaced on its own page.
  HWY_INLINE void permute([[maybe_unused]] WordVec low, [[maybe_unused]] WordVec high,
                          [[maybe_unused]] std::uint32_t* entries) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
    const WordVec pages = hn::Add(high, high) | bits(low, 7, 1);
    std::array<WordVec, 2> planes = {low, low};
    BATON_UNROLL for (std::size_t page = 0; page < F::kBookSize / 128; ++page) {
      const __mmask64 here = _mm512_cmpeq_epi8_mask(pages.raw, splat(page * 0x01010101U).raw);
      BATON_UNROLL for (std::size_t i = 0; i < 2; ++i) {
        const std::uint8_t* const bytes = &strip_.book->planes[i][128 * page];
        planes[i].raw = _mm512_mask2_permutex2var_epi8(_mm512_load_si512(bytes), planes[i].raw,
                                                       here, _mm512_load_si512(bytes + 64));
      }
    }
    WordVec places = (hn::Iota(Words(), 0) * splat(0x04040404U)) + splat(0x41014000U);
    BATON_UNROLL for (std::size_t half = 0; half < 2; ++half, places += splat(0x02020202U)) {
      hn::Store(WordVec{_mm512_permutex2var_epi8(planes[0].raw, places.raw, planes[1].raw)},
                Words(), entries + (half * kLanes));
    }
#endif
  }

  Strip strip_;
  const std::uint8_t* last_block_;
  Found* found_;
};

}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
