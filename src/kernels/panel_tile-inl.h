// The integer core: a few strips of weights times a few inputs, with the sums in registers. Highway
// includes this once for each target.

#if defined(BATON_KERNELS_PANEL_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_PANEL_TILE_INL_H
#undef BATON_KERNELS_PANEL_TILE_INL_H
#else
#define BATON_KERNELS_PANEL_TILE_INL_H
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "kernels/product.h"
#include "kernels/span_reader-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {

/// How four quants of a row meet four of an input. Every way gives the same integer.
enum class Method {
  /// One instruction multiplies unsigned by signed bytes (VNNI).
  kUnsigned,
  /// Sums in 16 bits for as long as they cannot overflow, which needs room for two products.
  kShortSums,
  /// Larger quants on the same CPUs: the weight's sign moves to the input.
  kMovedSign,
  /// Signed by signed bytes. Highway has it for every target.
  kSigned,
  /// The same in one instruction of Arm's.
  kArmDot,
  /// Another of Arm's, which takes 8 quants of two rows and of two inputs.
  kArmMatrix,
};

/// How many pairs of a format's products a 16-bit sum can take.
template <typename F>
constexpr unsigned kPairsInShort = 32767U / (2 * F::kLargest * F::kLargestInput);

/// The best that every CPU of the target has.
template <typename F>
constexpr Method method_for() {
  if (!HWY_ARCH_X86 || HWY_TARGET >= HWY_SSE2) return Method::kSigned;
  if (HWY_TARGET <= HWY_AVX3_DL) return Method::kUnsigned;
  return kPairsInShort<F> > 0 ? Method::kShortSums : Method::kMovedSign;
}

template <typename F>
HWY_INLINE hn::Vec<SignedBytes> less_bias(WordVec quad) {
  return hn::BitCast(SignedBytes(), hn::BitCast(Bytes(), quad) - hn::Set(Bytes(), F::kBias));
}

/// `sum` plus the products that SDOT or SMMLA makes. In assembly, since their intrinsics would need
/// every function around them to be compiled for a CPU that has them.
template <Method M>
HWY_INLINE IntVec arm_product(IntVec sum, [[maybe_unused]] hn::Vec<SignedBytes> a,
                              [[maybe_unused]] hn::Vec<SignedBytes> b) {
#if HWY_ARCH_ARM_A64
  if constexpr (M == Method::kArmDot) {
    asm(".arch_extension dotprod\nsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(a.raw), "w"(b.raw));
  } else {
    asm(".arch_extension i8mm\nsmmla %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(a.raw), "w"(b.raw));
  }
#endif
  return sum;
}

/// The integer sum of one group, for a strip of rows and one input.
template <typename F, Method M>
class GroupSum {
 public:
  HWY_INLINE void start(const InputBlock& input, std::size_t part) {
    constexpr bool kBiased = M == Method::kUnsigned || M == Method::kShortSums;
    total_ = kBiased && !F::kHasMinimum ? hn::Set(Ints(), input.sums[part]) : hn::Zero(Ints());
    run_ = hn::Zero(Shorts());
  }

  HWY_INLINE void add(WordVec quad, hn::Vec<SignedBytes> input, std::size_t j) {
    const auto quants = hn::BitCast(Bytes(), quad);
    const auto centred = less_bias<F>(quad);
    if constexpr (M == Method::kUnsigned) {
      total_ = hn::SumOfMulQuadAccumulate(Ints(), quants, input, total_);
    } else if constexpr (M == Method::kSigned) {
      total_ = hn::SumOfMulQuadAccumulate(Ints(), centred, input, total_);
    } else if constexpr (M == Method::kArmDot) {
      total_ = arm_product<M>(total_, centred, input);
    } else if constexpr (M == Method::kMovedSign) {
      widen(hn::SatWidenMulPairwiseAdd(Shorts(), hn::BitCast(Bytes(), hn::Abs(centred)),
                                       hn::IfNegativeThenNegOrUndefIfZero(centred, input)));
    } else {
      constexpr std::size_t kRun =
          std::min<std::size_t>(F::kGroup / 4, std::bit_floor(kPairsInShort<F>));
      const auto pairs = hn::SatWidenMulPairwiseAdd(Shorts(), quants, input);
      run_ = j % kRun == 0 ? pairs : run_ + pairs;
      pin(run_);
      if ((j + 1) % kRun == 0) widen(run_);
    }
  }

  HWY_INLINE IntVec total() const { return total_; }

 private:
  /// Keeps the compiler from regrouping a chain of sums into a tree, which spills registers.
  template <typename Vector>
  static HWY_INLINE void pin([[maybe_unused]] Vector& sum) {
#if HWY_ARCH_X86
    asm("" : "+v"(sum.raw));
#endif
  }

  HWY_INLINE void widen(hn::Vec<Shorts> sums) {
    total_ += hn::WidenMulPairwiseAdd(Ints(), sums, hn::Set(Shorts(), 1));
    pin(total_);
  }

  IntVec total_;
  hn::Vec<Shorts> run_;
};

template <typename Value, std::size_t R, std::size_t C>
using Grid = std::array<std::array<Value, C>, R>;

/// The integer sums of group `g` of the spans, times block `block` of the inputs.
template <typename F, Method M, typename Span, std::size_t R, std::size_t C>
HWY_INLINE Grid<IntVec, R, C> sum_group(const std::array<Span, R>& spans, std::size_t g,
                                        const std::array<const InputBlock*, C>& inputs,
                                        std::size_t block) {
  constexpr std::size_t kQuads = F::kGroup / 4;
  Grid<GroupSum<F, M>, R, C> dots;
  BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
    BATON_UNROLL for (std::size_t r = 0; r < R; ++r) dots[r][c].start(inputs[c][block], g);
  }
  BATON_UNROLL for (std::size_t j = 0; j < kQuads; ++j) {
    std::array<WordVec, R> quads;
    BATON_UNROLL for (std::size_t r = 0; r < R; ++r) quads[r] = spans[r].quants((g * kQuads) + j);
    BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
      std::int32_t four = 0;
      std::memcpy(&four, inputs[c][block].quants.data() + (g * F::kGroup) + (4 * j), 4);
      const auto input = hn::BitCast(SignedBytes(), hn::Set(Ints(), four));
      BATON_UNROLL for (std::size_t r = 0; r < R; ++r) dots[r][c].add(quads[r], input, j);
    }
  }
  Grid<IntVec, R, C> totals;
  BATON_UNROLL for (std::size_t r = 0; r < R; ++r) {
    BATON_UNROLL for (std::size_t c = 0; c < C; ++c) totals[r][c] = dots[r][c].total();
  }
  return totals;
}

/// The same by `Method::kArmMatrix`, for an even number of inputs.
template <typename F, Method M, typename Span, std::size_t R, std::size_t C>
HWY_INLINE Grid<IntVec, R, C> sum_group_by_pairs(const std::array<Span, R>& spans, std::size_t g,
                                                 const std::array<const InputBlock*, C>& inputs,
                                                 std::size_t block) {
  const hn::Repartition<std::int64_t, Ints> halves;
  // Until the end, two neighbours hold both inputs' sums: for the first two rows, and for the
  // others.
  Grid<IntVec, R, C> totals;
  BATON_UNROLL for (auto& of_strip : totals) of_strip.fill(hn::Zero(Ints()));
  BATON_UNROLL for (std::size_t j = g * F::kGroup / 4; j < (g + 1) * F::kGroup / 4; j += 2) {
    BATON_UNROLL for (std::size_t c = 0; c < C; c += 2) {
      const auto eight = [&](std::size_t column) HWY_ATTR {
        return hn::LoadU(hn::Half<SignedBytes>(), inputs[column][block].quants.data() + (4 * j));
      };
      const auto both = hn::Combine(SignedBytes(), eight(c + 1), eight(c));
      BATON_UNROLL for (std::size_t r = 0; r < R; ++r) {
        const WordVec first = spans[r].quants(j);
        const WordVec second = spans[r].quants(j + 1);
        totals[r][c] = arm_product<M>(totals[r][c], both,
                                      less_bias<F>(hn::InterleaveLower(Words(), first, second)));
        totals[r][c + 1] = arm_product<M>(
            totals[r][c + 1], both, less_bias<F>(hn::InterleaveUpper(Words(), first, second)));
      }
    }
  }
  BATON_UNROLL for (auto& of_strip : totals) {
    BATON_UNROLL for (std::size_t c = 0; c < C; c += 2) {
      const auto low = hn::BitCast(halves, of_strip[c]);
      const auto high = hn::BitCast(halves, of_strip[c + 1]);
      of_strip[c] = hn::BitCast(Ints(), hn::InterleaveLower(halves, low, high));
      of_strip[c + 1] = hn::BitCast(Ints(), hn::InterleaveUpper(halves, low, high));
    }
  }
  return totals;
}

/// Adds that group's products to `sums`.
template <typename F, Method M, typename Span, std::size_t R, std::size_t C>
HWY_INLINE void add_group(const std::array<Span, R>& spans, std::size_t g,
                          const std::array<const InputBlock*, C>& inputs, std::size_t block,
                          Grid<FloatVec, R, C>& sums) {
  Grid<IntVec, R, C> totals;
  if constexpr (M == Method::kArmMatrix) {
    totals = sum_group_by_pairs<F, M>(spans, g, inputs, block);
  } else {
    totals = sum_group<F, M>(spans, g, inputs, block);
  }
  BATON_UNROLL for (std::size_t r = 0; r < R; ++r) {
    const FloatVec scale = spans[r].scale(g);
    BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
      sums[r][c] = hn::MulAdd(hn::ConvertTo(Floats(), totals[r][c]),
                              scale * hn::Set(Floats(), inputs[c][block].scale), sums[r][c]);
    }
    if constexpr (F::kHasMinimum) {
      const FloatVec minimum = spans[r].minimum(g);
      BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
        const FloatVec sum = hn::BitCast(Floats(), hn::Set(Ints(), inputs[c][block].sums[g]));
        sums[r][c] = hn::NegMulAdd(minimum, sum, sums[r][c]);
      }
    }
  }
}

/// The bytes that 32 weights of each row of a panel take.
template <typename F>
constexpr std::size_t kSpanBytes = F::kBytes * kPanelRows * InputBlock::kValues / F::kValues;

/// R strips of weights, from their first blocks.
template <std::size_t R>
struct Tile {
  std::array<Strip, R> strips;
  std::array<std::size_t, R> first_rows;
  /// The values in a row.
  std::size_t length;
  /// Which weights to ask for meanwhile, since the hardware's prefetcher stops at pages, and how
  /// far those places move with each span.
  std::array<const std::uint8_t*, R> later;
  std::size_t advance;
};

/// Makes `place` wait for `sum`. Left to itself, the compiler moves all the prefetches of an
/// unrolled block to its start, where they fill the queue of misses and stall the core.
HWY_INLINE void hold_back([[maybe_unused]] const std::uint8_t*& place,
                          [[maybe_unused]] FloatVec& sum) {
#if HWY_ARCH_X86
  asm("" : "+r"(place), "+v"(sum.raw));
#endif
}

template <std::size_t Bytes, std::size_t R>
HWY_INLINE void prefetch(std::array<const std::uint8_t*, R>& places, std::size_t advance) {
  BATON_UNROLL for (std::size_t r = 0; r < R; r += kPanelRows / kLanes) {
    BATON_UNROLL for (std::size_t line = 0; line < Bytes; line += 64)
        hwy::Prefetch(places[r] + line);
    places[r] += advance;
  }
}

template <typename F, std::size_t R, std::size_t... Each>
HWY_INLINE auto read_spans(std::array<SpanReader<F>, R>& readers, std::size_t i,
                           std::index_sequence<Each...> /*each*/) {
  return std::array{readers[Each].read(i)...};
}

/// Multiplies the tile by C columns. If there are fewer, the last is repeated. With each span it
/// prefetches `Ahead` bytes.
template <typename F, Method M, std::size_t C, std::size_t Ahead, std::size_t R>
HWY_NOINLINE void multiply_tile(const Tile<R>& tile, std::span<const Column> columns) {
  std::array<const std::uint8_t*, R> later = tile.later;
  Grid<Found, R, 2> found;
  std::array<SpanReader<F>, R> readers;
  BATON_UNROLL for (std::size_t r = 0; r < R; ++r) readers[r].start(tile.strips[r], tile.length,
                                                                    found[r].data());
  std::array<const InputBlock*, C> inputs;
  Grid<FloatVec, R, C> sums;
  BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
    inputs[c] = columns[std::min(c, columns.size() - 1)].blocks;
    BATON_UNROLL for (std::size_t r = 0; r < R; ++r) sums[r][c] = hn::Zero(Floats());
  }

  constexpr std::size_t kGroups = InputBlock::kValues / F::kGroup;
  // With one column the unpacking is most of the work, and unrolling makes its shifts constant.
  constexpr std::size_t kSpans = F::kValues / InputBlock::kValues;
  constexpr std::size_t kUnrolled = C == 1 && F::kUnpacking != Unpacking::kDear ? kSpans : 1;
  for (std::size_t block = 0; block < tile.length / InputBlock::kValues; block += kSpans) {
    _Pragma("GCC unroll 1") for (std::size_t first = 0; first < kSpans; first += kUnrolled) {
      BATON_UNROLL for (std::size_t step = 0; step < kUnrolled; ++step) {
        const std::size_t i = kUnrolled == kSpans ? step : first + step;
        if constexpr (C == 1 && HasCodeBook<F>) {
          // One strip after the other, which mixes look-ups with products more finely.
          prefetch<Ahead>(later, tile.advance);
          BATON_UNROLL for (std::size_t r = 0; r < R; ++r) {
            const std::array span = {readers[r].read(i)};
            Grid<FloatVec, 1, C> own = {sums[r]};
            BATON_UNROLL for (std::size_t g = 0; g < kGroups; ++g)
                add_group<F, M>(span, g, inputs, block + i, own);
            sums[r] = own[0];
          }
        } else {
          const auto spans = read_spans(readers, i, std::make_index_sequence<R>());
          BATON_UNROLL for (std::size_t g = 0; g < kGroups; ++g) {
            if constexpr (kUnrolled > 1) {
              BATON_UNROLL for (std::size_t r = 0; r < R; ++r) hold_back(later[r], sums[r][0]);
            }
            prefetch<Ahead / kGroups>(later, tile.advance / kGroups);
            add_group<F, M>(spans, g, inputs, block + i, sums);
          }
        }
      }
    }
    BATON_UNROLL for (SpanReader<F>& reader : readers) reader.next_block();
  }

  BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
    float* const out = columns[std::min(c, columns.size() - 1)].out;
    BATON_UNROLL for (std::size_t r = 0; r < R; ++r) {
      hn::StoreU(sums[r][c], Floats(), out + tile.first_rows[r]);
    }
  }
}

}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
