// Products of weights in panels with inputs rounded to bytes, divided into tiles.

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/types.h"
#include "kernels/arm.h"
#include "kernels/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/panel_product.cpp"
#include <hwy/foreach_target.h>

#include "kernels/panel_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {
namespace {

constexpr std::size_t kStrips = 2;
constexpr std::size_t kWidest = kHas32Registers ? 6 : 4;

/// Memory of the calling thread, valid until its next call.
std::uint8_t* own_memory(std::size_t bytes) {
  thread_local hwy::AlignedVector<std::uint8_t> memory;
  if (memory.size() < bytes) memory.resize(bytes);
  return memory.data();
}

/// Calls `use(tile)` for all the rows, a few strips at a time. Where fewer are left, the last is
/// repeated. `later` is at first the start of each strip's panel.
void for_each_tile(const Rows& rows, const auto& use) {
  // Strips that are whole panels each take a part of the rows, so that they read on without a jump.
  // Narrower ones share a panel.
  constexpr bool kWholePanels = kLanes == kPanelRows;
  const std::size_t stride =
      kWholePanels ? round_up((rows.end - rows.begin) / kStrips, kLanes) : kLanes;
  const std::size_t end = kWholePanels ? rows.begin + stride : rows.end;
  const CodeBook* const book = code_book(rows.type);
  for (std::size_t row = rows.begin; row < end; row += kWholePanels ? kLanes : kStrips * kLanes) {
    Tile<kStrips> tile{{}, {}, rows.length, {}, 0};
    for (std::size_t r = 0; r < kStrips; ++r) {
      tile.first_rows[r] = std::min(row + (r * stride), rows.end - kLanes);
      tile.later[r] = rows.data + (rows_in_panels(tile.first_rows[r]) * rows.row_bytes);
      tile.strips[r] = {tile.later[r], tile.first_rows[r] % kPanelRows, book};
    }
    use(tile);
  }
}

/// Multiplies a tile by up to C columns, in the best way that this CPU has.
template <typename F, std::size_t C, std::size_t Ahead>
void multiply_few(const Tile<kStrips>& tile, std::span<const Column> columns) {
  if constexpr (HWY_ARCH_ARM_A64 && C > 1) {
    if (arm_products() == ArmProducts::kMatrix)
      return multiply_tile<F, Method::kArmMatrix, C, Ahead>(tile, columns);
  }
  if constexpr (HWY_ARCH_ARM_A64) {
    if (arm_products() != ArmProducts::kPlain)
      return multiply_tile<F, Method::kArmDot, C, Ahead>(tile, columns);
  }
  multiply_tile<F, method_for<F>(), C, Ahead>(tile, columns);
}

/// Passes over a tile for each few of the columns, which are at most `Widest`. Each pass fetches a
/// share of the next panel, or memory would be idle in all but the first.
template <typename F, std::size_t Widest, std::size_t Ahead>
void multiply_in_passes(Tile<kStrips> tile, std::span<const Column> columns,
                        std::size_t panel_bytes) {
  const std::size_t passes = divide_up(columns.size(), Widest);
  tile.advance = divide_up(panel_bytes * InputBlock::kValues / tile.length, passes);
  // A single pass looks just past its block, whose fields it reads in any order.
  for (const std::uint8_t*& place : tile.later)
    place += passes == 1 ? (F::kBytes * kPanelRows) + 1024 : panel_bytes;
  while (!columns.empty()) {
    const auto few = columns.first(std::min(columns.size(), columns.size() == 8 ? 4 : Widest));
    if (few.size() > 4) {
      multiply_few<F, Widest, Ahead>(tile, few);
    } else if (few.size() > 2) {
      multiply_few<F, 4, Ahead>(tile, few);
    } else if (few.size() == 2) {
      multiply_few<F, 2, Ahead>(tile, few);
    } else {
      multiply_few<F, 1, Ahead>(tile, few);
    }
    for (const std::uint8_t*& place : tile.later) place += panel_bytes / passes;
    columns = columns.subspan(few.size());
  }
}

/// Formats that a method treats alike share their code. Most methods leave the bias to the inputs.
template <typename F, Method M = method_for<F>()>
using UnpackedFrom = std::conditional_t<
    M == Method::kUnsigned || M == Method::kShortSums,
    Unpacked<F::kGroup,
             M == Method::kUnsigned ? 255
                                    : 128 / std::bit_floor(std::clamp(kPairsInShort<F>, 1U, 8U)),
             F::kHasMinimum ? 0 : 1>,
    Unpacked<F::kGroup, F::kLargest, F::kBias>>;

/// Unpacks the strips into panels of `UnpackedFrom<F>`.
template <typename F>
HWY_NOINLINE void unpack_strips(std::array<Strip, kStrips> from, std::size_t length,
                                std::array<Strip, kStrips> to) {
  using U = UnpackedFrom<F>;
  Grid<Found, kStrips, 2> found;
  std::array<SpanReader<F>, kStrips> readers;
  BATON_UNROLL for (std::size_t r = 0; r < kStrips; ++r) readers[r].start(from[r], length,
                                                                          found[r].data());
  for (std::size_t at = 0; at < length; at += F::kValues) {
    _Pragma("GCC unroll 1") for (std::size_t i = 0; i < F::kValues / U::kValues; ++i) {
      BATON_UNROLL for (std::size_t r = 0; r < kStrips; ++r) {
        const auto store = [&](auto vector, std::size_t offset) HWY_ATTR {
          hn::Store(hn::BitCast(Bytes(), vector), Bytes(),
                    const_cast<std::uint8_t*>(to[r].at(offset, 4)));
        };
        const auto span = readers[r].read(i);
        BATON_UNROLL for (std::size_t j = 0; j < 8; ++j) store(span.quants(j), 4 * j);
        BATON_UNROLL for (std::size_t g = 0; g < U::kValues / F::kGroup; ++g) {
          store(span.scale(g), U::kScales + (4 * g));
          if constexpr (F::kHasMinimum) store(span.minimum(g), U::kMinimums + (4 * g));
        }
        to[r].block += U::kBytes * kPanelRows;
      }
    }
    BATON_UNROLL for (SpanReader<F>& reader : readers) reader.next_block();
  }
}

/// For many columns: a tile is unpacked once, into memory that stays in the core's cache.
template <typename F>
void multiply_unpacked(Tile<kStrips> tile, std::span<const Column> columns,
                       std::size_t panel_bytes) {
  using U = UnpackedFrom<F>;
  const std::size_t unpacked_bytes = tile.length / U::kValues * U::kBytes * kPanelRows;
  std::uint8_t* const memory = own_memory(kStrips * unpacked_bytes);
  std::array<Strip, kStrips> unpacked{};
  for (std::size_t r = 0; r < kStrips; ++r) {
    unpacked[r] = {memory + (r * kLanes / kPanelRows * unpacked_bytes), r * kLanes % kPanelRows,
                   nullptr};
  }
  unpack_strips<F>(std::exchange(tile.strips, unpacked), tile.length, unpacked);
  multiply_in_passes<U, kWidest, 192>(tile, columns, panel_bytes);
}

template <typename F>
void multiply_as(const Rows& rows, std::span<const Column> columns) {
  const std::size_t panel_bytes = kPanelRows * rows.row_bytes;
  for_each_tile(rows, [&](const Tile<kStrips>& tile) {
    // Nobody waits for an x86 without AVX2, and the tiles of every format take long to compile.
    if constexpr (HWY_ARCH_X86 && kLanes == 4) {  // NOLINT(bugprone-branch-clone)
      multiply_unpacked<F>(tile, columns, panel_bytes);
    } else if constexpr (F::kUnpacking == Unpacking::kCheap) {
      multiply_in_passes<F, kWidest, kSpanBytes<F>>(tile, columns, panel_bytes);
    } else if (columns.size() <= (F::kUnpacking == Unpacking::kDear ? 4 : 8)) {
      multiply_in_passes<F, 4, kSpanBytes<F>>(tile, columns, panel_bytes);
    } else {
      multiply_unpacked<F>(tile, columns, panel_bytes);
    }
  });
}

/// Calls `use` with the unpacker of a type that has a panel layout.
template <typename Use>
HWY_INLINE void with_unpacker(ggml_type type, const Use& use) {
  // clang-format off
  switch (static_cast<int>(type)) {
    case GGML_TYPE_Q1_0: use(Q1_0()); break;
    case kTypeQ2_0: use(Q2_0()); break;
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
    case GGML_TYPE_IQ1_S: use(IQ1_S()); break;
    case GGML_TYPE_IQ1_M: use(IQ1_M()); break;
    case GGML_TYPE_IQ2_XXS: use(IQ2_XXS()); break;
    case GGML_TYPE_IQ2_XS: use(IQ2_XS()); break;
    case GGML_TYPE_IQ2_S: use(IQ2_S()); break;
    case GGML_TYPE_IQ3_XXS: use(IQ3_XXS()); break;
    case GGML_TYPE_IQ3_S: use(IQ3_S()); break;
    case GGML_TYPE_IQ4_NL: use(IQ4_NL()); break;
    case GGML_TYPE_IQ4_XS: use(IQ4_XS()); break;
    case GGML_TYPE_MXFP4: use(MXFP4()); break;
    case GGML_TYPE_NVFP4: use(NVFP4()); break;
    case GGML_TYPE_TQ1_0: use(TQ1_0()); break;
    case GGML_TYPE_TQ2_0: use(TQ2_0()); break;
    default: GGML_ABORT("no unpacker for this type");
  }
  // clang-format on
}

/// Puts each 16 quants in the order of weights that are stored `PerByte` to a byte.
template <std::size_t PerByte>
HWY_INLINE void reorder(std::array<std::int8_t, InputBlock::kValues>& quants) {
  const hn::Full128<std::int8_t> sixteen;
  std::array<std::int8_t, 16> order{};
  BATON_UNROLL for (std::size_t i = 0; i < 16; ++i) {
    order[i] = static_cast<std::int8_t>((i / (4 * PerByte) * 4 * PerByte) + (i % 4 * PerByte) +
                                        (i / 4 % PerByte));
  }
  for (std::int8_t* half : {quants.data(), quants.data() + 16}) {
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(sixteen, half), hn::LoadU(sixteen, order.data())),
               sixteen, half);
  }
}

template <std::size_t Group, std::size_t PerByte>
void round_blocks(float steps, int bias, std::span<const float> values, InputBlock* block) {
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
    const float scale = hn::GetLane(largest) * (1.0F / steps);
    const FloatVec inverse = hn::Set(Floats(), steps / hn::GetLane(largest));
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
    if constexpr (PerByte > 1) reorder<PerByte>(block->quants);
  }
}

void round_input_here(ggml_type weights, std::span<const float> values, InputBlock* blocks) {
  with_unpacker(weights, [&]<typename F>(F) {
    round_blocks<F::kGroup, F::kPerByte>(F::kLargestInput, F::kBias, values, blocks);
  });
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
