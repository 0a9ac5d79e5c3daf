// The integer core: products of weights in panels with inputs rounded to 8 bits.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/types.h"
#include "kernels/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/panel_product.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "kernels/unpack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {
namespace {

/// How four quants of a row meet four of an input. Every way gives the same integer.
enum class Method {
  /// One instruction multiplies unsigned by signed bytes (VNNI).
  kUnsigned,
  /// Sums in 16 bits for as long as they cannot overflow, which needs quants below 64.
  kShortSums,
  /// Larger quants on the same CPUs: the weight's sign moves to the input.
  kMovedSign,
  /// Signed by signed bytes, as on Arm. Highway has it for every target.
  kSigned,
};

template <typename F>
constexpr Method method_for() {
  if (!HWY_ARCH_X86 || HWY_TARGET >= HWY_SSE2) return Method::kSigned;
  if (HWY_TARGET <= HWY_AVX3_DL) return Method::kUnsigned;
  return F::kLargest < 64 ? Method::kShortSums : Method::kMovedSign;
}

/// The integer sum of one group, for a strip of rows and one input.
template <typename F>
class GroupSum {
 public:
  static constexpr Method kMethod = method_for<F>();

  HWY_INLINE void start(const InputBlock& input, std::size_t part) {
    constexpr bool kBiased = kMethod == Method::kUnsigned || kMethod == Method::kShortSums;
    total_ = kBiased && !F::kHasMinimum ? hn::Set(Ints(), input.sums[part]) : hn::Zero(Ints());
    run_ = hn::Zero(Shorts());
  }

  HWY_INLINE void add(WordVec quad, hn::Vec<SignedBytes> input, std::size_t j) {
    const auto quants = hn::BitCast(Bytes(), quad);
    const auto centred = hn::BitCast(SignedBytes(), quants - hn::Set(Bytes(), F::kBias));
    if constexpr (kMethod == Method::kUnsigned) {
      total_ = hn::SumOfMulQuadAccumulate(Ints(), quants, input, total_);
    } else if constexpr (kMethod == Method::kSigned) {
      total_ = hn::SumOfMulQuadAccumulate(Ints(), centred, input, total_);
    } else if constexpr (kMethod == Method::kMovedSign) {
      widen(hn::SatWidenMulPairwiseAdd(Shorts(), hn::BitCast(Bytes(), hn::Abs(centred)),
                                       hn::IfNegativeThenNegOrUndefIfZero(centred, input)));
    } else {
      constexpr std::size_t kRun =
          std::min<std::size_t>(F::kGroup / 4, std::bit_floor(32767U / (2 * 127 * F::kLargest)));
      const auto pairs = hn::SatWidenMulPairwiseAdd(Shorts(), quants, input);
      run_ = j % kRun == 0 ? pairs : run_ + pairs;
      pin(run_);
      if ((j + 1) % kRun == 0) widen(run_);
    }
  }

  HWY_INLINE FloatVec total() const { return hn::ConvertTo(Floats(), total_); }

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

/// Adds group `g` of the strips' current block to `sums`. `at` counts the values before it.
template <typename F, std::size_t R, std::size_t C>
HWY_INLINE void add_group(const std::array<Strip, R>& strips, std::size_t g,
                          const std::array<const InputBlock*, C>& inputs, std::size_t at,
                          Grid<FloatVec, R, C>& sums) {
  const std::size_t block = at / InputBlock::kValues;
  const std::size_t part = F::kGroup == InputBlock::kValues ? 0 : g % 2;
  Grid<GroupSum<F>, R, C> dots;
  BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
    BATON_UNROLL for (std::size_t r = 0; r < R; ++r) dots[r][c].start(inputs[c][block], part);
  }
  BATON_UNROLL for (std::size_t j = 0; j < F::kGroup / 4; ++j) {
    std::array<WordVec, R> quads;
    BATON_UNROLL for (std::size_t r = 0; r < R; ++r) quads[r] = F::quants(strips[r], g, j);
    BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
      std::int32_t four = 0;
      std::memcpy(&four, inputs[c][block].quants.data() + (part * F::kGroup) + (4 * j), 4);
      const auto input = hn::BitCast(SignedBytes(), hn::Set(Ints(), four));
      BATON_UNROLL for (std::size_t r = 0; r < R; ++r) dots[r][c].add(quads[r], input, j);
    }
  }
  BATON_UNROLL for (std::size_t r = 0; r < R; ++r) {
    const FloatVec scale = F::scale(strips[r], g);
    BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
      sums[r][c] = hn::MulAdd(dots[r][c].total(), scale * hn::Set(Floats(), inputs[c][block].scale),
                              sums[r][c]);
    }
    if constexpr (F::kHasMinimum) {
      const FloatVec minimum = F::minimum(strips[r], g);
      BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
        const FloatVec sum = hn::BitCast(Floats(), hn::Set(Ints(), inputs[c][block].sums[part]));
        sums[r][c] = hn::NegMulAdd(minimum, sum, sums[r][c]);
      }
    }
  }
}

/// Which weights to ask for while a tile is computed. The hardware's prefetcher stops at pages.
struct Lookahead {
  /// From the start of the strips' panels.
  std::size_t offset;
  /// How far the offset moves with each group.
  std::size_t advance;
};

template <typename F>
constexpr std::size_t kGroupBytes = F::kBytes * kPanelRows * F::kGroup / F::kValues;

/// One pass over a panel looks just past its block, whose fields it reads in any order. Several
/// passes each fetch a share of the next panel, or memory would be idle in all but the first.
template <typename F>
Lookahead lookahead(const Rows& rows, std::size_t pass, std::size_t passes) {
  if (passes == 1) return {(F::kBytes * kPanelRows) + 1024, kGroupBytes<F>};
  const std::size_t panel_bytes = kPanelRows * rows.row_bytes;
  return {panel_bytes + (panel_bytes * pass / passes), divide_up(kGroupBytes<F>, passes)};
}

/// Makes `place` wait for `sum`. Left to itself, the compiler moves all the prefetches of an
/// unrolled block to its start, where they fill the queue of misses and stall the core.
HWY_INLINE void hold_back([[maybe_unused]] const std::uint8_t*& place,
                          [[maybe_unused]] FloatVec& sum) {
#if HWY_ARCH_X86
  asm("" : "+r"(place), "+v"(sum.raw));
#endif
}

template <typename F, std::size_t R>
HWY_INLINE void prefetch_group(std::array<const std::uint8_t*, R>& places, std::size_t advance) {
  BATON_UNROLL for (std::size_t r = 0; r < R; r += kPanelRows / kLanes) {
    BATON_UNROLL for (std::size_t line = 0; line < kGroupBytes<F>; line += 64) {
      hwy::Prefetch(places[r] + line);
    }
    places[r] += advance;
  }
}

/// Multiplies R strips, `stride` rows apart from `row` on, by C columns. Where there are fewer of
/// either, the last is repeated.
template <typename F, std::size_t R, std::size_t C>
HWY_NOINLINE void multiply_tile(const Rows& rows, std::size_t row, std::size_t stride,
                                std::span<const Column> columns, Lookahead ahead) {
  std::array<std::size_t, R> first_rows;
  std::array<const std::uint8_t*, R> later;
  std::array<Strip, R> strips;
  std::array<const InputBlock*, C> inputs;
  Grid<FloatVec, R, C> sums;
  BATON_UNROLL for (std::size_t r = 0; r < R; ++r) {
    first_rows[r] = std::min(row + (r * stride), rows.end - kLanes);
    strips[r] = {rows.data + (rows_in_panels(first_rows[r]) * rows.row_bytes),
                 first_rows[r] % kPanelRows};
    later[r] = strips[r].block + ahead.offset;
    BATON_UNROLL for (std::size_t c = 0; c < C; ++c) sums[r][c] = hn::Zero(Floats());
  }
  BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
    inputs[c] = columns[std::min(c, columns.size() - 1)].blocks;
  }

  // With few columns the unpacking is most of the work, and unrolling makes its shifts constant.
  constexpr std::size_t kGroups = F::kValues / F::kGroup;
  constexpr std::size_t kUnrolled = C == 1 ? kGroups : 1;
  for (std::size_t at = 0; at < rows.length; at += F::kValues) {
    _Pragma("GCC unroll 1") for (std::size_t first = 0; first < kGroups; first += kUnrolled) {
      BATON_UNROLL for (std::size_t i = 0; i < kUnrolled; ++i) {
        if constexpr (kUnrolled > 1) {
          BATON_UNROLL for (std::size_t r = 0; r < R; ++r) hold_back(later[r], sums[r][0]);
        }
        prefetch_group<F>(later, ahead.advance);
        add_group<F>(strips, first + i, inputs, at + ((first + i) * F::kGroup), sums);
      }
    }
    BATON_UNROLL for (Strip& strip : strips) strip.block += F::kBytes * kPanelRows;
  }

  BATON_UNROLL for (std::size_t c = 0; c < C; ++c) {
    float* const out = columns[std::min(c, columns.size() - 1)].out;
    BATON_UNROLL for (std::size_t r = 0; r < R; ++r) {
      hn::StoreU(sums[r][c], Floats(), out + first_rows[r]);
    }
  }
}

template <typename F>
void multiply_as(const Rows& rows, std::span<const Column> columns) {
  constexpr std::size_t kStrips = 2;
  constexpr std::size_t kWidest = kHas32Registers ? 6 : 4;
  // Strips that are whole panels each take a half of the rows, so that both read on without a
  // jump. Narrower ones share a panel.
  constexpr bool kWholePanels = kLanes == kPanelRows;
  const std::size_t stride =
      kWholePanels ? round_up((rows.end - rows.begin) / kStrips, kLanes) : kLanes;
  const std::size_t end = kWholePanels ? rows.begin + stride : rows.end;
  const std::size_t passes = divide_up(columns.size(), kWidest);
  for (std::size_t row = rows.begin; row < end; row += kWholePanels ? kLanes : kStrips * kLanes) {
    std::span<const Column> rest = columns;
    for (std::size_t pass = 0; pass < passes; ++pass) {
      const auto tile = rest.first(std::min(rest.size(), rest.size() == 8 ? 4 : kWidest));
      const Lookahead ahead = lookahead<F>(rows, pass, passes);
      if (tile.size() > 4) {
        multiply_tile<F, kStrips, kWidest>(rows, row, stride, tile, ahead);
      } else if (tile.size() > 2) {
        multiply_tile<F, kStrips, 4>(rows, row, stride, tile, ahead);
      } else if (tile.size() == 2) {
        multiply_tile<F, kStrips, 2>(rows, row, stride, tile, ahead);
      } else {
        multiply_tile<F, kStrips, 1>(rows, row, stride, tile, ahead);
      }
      rest = rest.subspan(tile.size());
    }
  }
}

template <std::size_t Group>
void round_blocks(int bias, std::span<const float> values, InputBlock* block) {
  constexpr std::size_t kVectors = InputBlock::kValues / kLanes;
  for (std::size_t at = 0; at < values.size(); at += InputBlock::kValues, ++block) {
    std::array<FloatVec, kVectors> vectors;
    FloatVec largest = hn::Zero(Floats());
    BATON_UNROLL for (std::size_t i = 0; i < kVectors; ++i) {
      vectors[i] = hn::LoadU(Floats(), &values[at + (i * kLanes)]);
      largest = hn::Max(largest, hn::Abs(vectors[i]));
    }
    // The floor keeps the reciprocal finite.
    largest = hn::Max(hn::MaxOfLanes(Floats(), largest), hn::Set(Floats(), 1e-20F));
    const float scale = hn::GetLane(largest) * (1.0F / 127);
    const FloatVec inverse = hn::Set(Floats(), 127.0F / hn::GetLane(largest));
    block->scale = scale;
    IntVec sums = hn::Zero(Ints());
    BATON_UNROLL for (std::size_t i = 0; i < kVectors; ++i) {
      const IntVec quants = hn::NearestInt(vectors[i] * inverse);
      const hn::Rebind<std::int8_t, Ints> narrow;
      hn::StoreU(hn::DemoteTo(narrow, quants), narrow, &block->quants[i * kLanes]);
      sums += quants;
      if ((i + 1) * kLanes % Group != 0) continue;
      const std::int32_t sum = hn::ReduceSum(Ints(), sums);
      block->sums[i * kLanes / Group] =
          bias != 0 ? static_cast<std::int32_t>(std::int64_t{-bias} * sum)
                    : std::bit_cast<std::int32_t>(scale * static_cast<float>(sum));
      sums = hn::Zero(Ints());
    }
  }
}

void round_input_here(ggml_type weights, std::span<const float> values, InputBlock* blocks) {
  with_unpacker(weights, [&]<typename F>(F) { round_blocks<F::kGroup>(F::kBias, values, blocks); });
}

void multiply_panels_here(const Rows& rows, std::span<const Column> columns) {
  with_unpacker(rows.type, [&]<typename F>(F) { multiply_as<F>(rows, columns); });
}

}  // namespace
}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels {

HWY_EXPORT(round_input_here);
HWY_EXPORT(multiply_panels_here);

void round_input(ggml_type weights, std::span<const float> values, InputBlock* blocks) {
  HWY_DYNAMIC_DISPATCH(round_input_here)(weights, values, blocks);
}

void multiply_panels(const Rows& rows, std::span<const Column> columns) {
  HWY_DYNAMIC_DISPATCH(multiply_panels_here)(rows, columns);
}

}  // namespace baton::kernels
#endif
