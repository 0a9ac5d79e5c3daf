// Flash attention for one tile. The cells that it sees are taken a chunk at a time: their keys
// become floats, are scored, and go through a running softmax that weights their values.

#include "kernels/attention_tile.h"

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "base/types.h"
#include "kernels/tensors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention_tile.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>

#include "kernels/small_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {
namespace {

constexpr std::size_t kChunkCells = 64;
constexpr std::size_t kMaxQueries = AttentionTile::kMaxQueries;
constexpr float kHidden = -std::numeric_limits<float>::infinity();
/// The same as F16. Targets with no F16 instructions would convert it to a finite number.
constexpr std::uint16_t kHiddenHalf = 0xFC00;
/// Below every real score, but finite, so that subtracting it from `kHidden` is not NaN.
constexpr float kNoScore = -1e30F;

/// e to the power x, for x <= 0. Results that would be subnormal, and slow, are 0.
HWY_INLINE FloatVec exp_or_zero(FloatVec x) {
  const FloatVec floor = hn::Set(Floats(), -60.0F);
  return hn::IfThenZeroElse(x < floor, hn::Exp(Floats(), hn::Max(x, floor)));
}

class TileRun {
 public:
  TileRun(const ggml_tensor& node, const AttentionParameters& parameters, const AttentionTile& tile)
      : node_(node),
        parameters_(parameters),
        tile_(tile),
        queries_(tile.tokens * tile.heads),
        wide_(queries_ >= kLanes * 3 / 4 && queries_ > kProductRows),
        padded_queries_(round_up(queries_, wide_ ? kLanes : kProductRows)),
        key_size_(round_up<std::size_t>(node.src[1]->ne[0], kLanes)),
        value_size_(round_up<std::size_t>(node.src[2]->ne[0], kLanes)) {
    thread_local hwy::AlignedVector<float> memory;
    const std::size_t query_floats = padded_queries_ * key_size_;
    const std::size_t output_floats = padded_queries_ * value_size_;
    const std::size_t score_floats = padded_queries_ * kChunkCells;
    memory.assign(query_floats + output_floats + score_floats +
                      (kChunkCells * ((2 * key_size_) + value_size_)),
                  0.0F);
    query_ = memory.data();
    output_ = query_ + query_floats;
    scores_ = output_ + output_floats;
    keys_ = scores_ + score_floats;
    turned_keys_ = keys_ + (kChunkCells * key_size_);
    values_ = turned_keys_ + (kChunkCells * key_size_);
    highest_.fill(kNoScore);
  }

  void run() {
    load_queries();
    thread_local std::vector<std::uint32_t> cells;
    cells.clear();
    for (std::size_t word = 0; word < tile_.seen.size(); ++word) {
      for (std::uint64_t bits = tile_.seen[word]; bits != 0; bits &= bits - 1) {
        cells.push_back(static_cast<std::uint32_t>((64 * word) + std::countr_zero(bits)));
      }
    }
    for (std::span<const std::uint32_t> rest = cells; !rest.empty();) {
      const auto chunk = rest.first(std::min(rest.size(), kChunkCells));
      load_cells(*node_.src[1], rest, keys_, key_size_);
      wide_ ? score_wide(chunk.size()) : score_narrow(chunk.size());
      if (parameters_.soft_cap != 0) cap_scores();
      add_mask(chunk);
      wide_ ? weigh_wide(chunk.size()) : weigh_narrow(chunk.size());
      load_cells(*node_.src[2], rest, values_, value_size_);
      add_product({scores_, query_stride(), cell_stride()}, values_, output_,
                  {round_up(queries_, kProductRows), chunk.size(), value_size_});
      rest = rest.subspan(chunk.size());
    }
    store_outputs();
  }

 private:
  std::size_t token_of(std::size_t query) const {
    return tile_.first_token + (query / tile_.heads);
  }
  std::size_t head_of(std::size_t query) const { return tile_.first_head + (query % tile_.heads); }

  // A wide tile has a query in each lane; a narrow one has too few, and has a cell in each. Both
  // add in the same order, so that a token's result does not depend on how many come with it.
  std::size_t query_stride() const { return wide_ ? 1 : kChunkCells; }
  std::size_t cell_stride() const { return wide_ ? padded_queries_ : 1; }

  void load_queries() {
    const ggml_tensor& q = *node_.src[0];
    const float scale = parameters_.scale / (parameters_.soft_cap != 0 ? parameters_.soft_cap : 1);
    for (std::size_t query = 0; query < queries_; ++query) {
      const auto* const from =
          reinterpret_cast<const float*>(static_cast<const char*>(q.data) +
                                         (token_of(query) * q.nb[1]) + (head_of(query) * q.nb[2]));
      float* const to = query_ + (wide_ ? query : query * key_size_);
      const std::size_t stride = wide_ ? padded_queries_ : 1;
      for (std::int64_t i = 0; i < q.ne[0]; ++i) to[i * stride] = from[i] * scale;
    }
  }

  /// Converts the first chunk of `cells`, and asks for the next: one head's cells lie too far
  /// apart for the hardware to foresee.
  void load_cells(const ggml_tensor& cache, std::span<const std::uint32_t> cells, float* out,
                  std::size_t stride) const {
    const std::size_t head = tile_.first_head / (node_.src[0]->ne[2] / cache.ne[2]);
    const auto* const base = static_cast<const std::uint8_t*>(cache.data) + (head * cache.nb[2]);
    const std::size_t bytes = ggml_row_size(cache.type, cache.ne[0]);
    const std::size_t cell_bytes = cache.nb[1];
    const auto length = static_cast<std::size_t>(cache.ne[0]);
    const ggml_type type = cache.type;
    for (std::size_t i = 0; i < std::min(cells.size(), kChunkCells); ++i) {
      if (i + kChunkCells < cells.size()) {
        const std::uint8_t* const later = base + (cells[i + kChunkCells] * cell_bytes);
        for (std::size_t line = 0; line < bytes; line += 64) __builtin_prefetch(later + line, 0, 2);
      }
      row_to_floats(type, base + (cells[i] * cell_bytes), length, out + (i * stride));
    }
  }

  void score_wide(std::size_t cells) {
    const std::size_t rows = round_up(cells, kProductRows);
    std::fill_n(scores_, rows * padded_queries_, 0.0F);
    add_product({keys_, key_size_, 1}, query_, scores_, {rows, key_size_, padded_queries_});
  }

  void score_narrow(std::size_t cells) {
    for (std::size_t cell = 0; cell < cells; cell += kLanes) {
      for (std::size_t i = 0; i < key_size_; i += kLanes) {
        transpose_square(keys_ + (cell * key_size_) + i, key_size_,
                         turned_keys_ + (i * kChunkCells) + cell, kChunkCells);
      }
    }
    std::fill_n(scores_, padded_queries_ * kChunkCells, 0.0F);
    add_product({query_, key_size_, 1}, turned_keys_, scores_,
                {padded_queries_, key_size_, kChunkCells});
  }

  void cap_scores() {
    const FloatVec cap = hn::Set(Floats(), parameters_.soft_cap);
    for (std::size_t i = 0; i < padded_queries_ * kChunkCells; i += kLanes) {
      hn::Store(cap * hn::Tanh(Floats(), hn::Load(Floats(), scores_ + i)), Floats(), scores_ + i);
    }
  }

  /// ALiBi scales the mask by a slope that depends on the head.
  float slope(std::size_t head) const {
    if (parameters_.max_bias <= 0) return 1;
    const std::size_t whole = std::bit_floor(static_cast<std::size_t>(node_.src[0]->ne[2]));
    const float steps =
        head < whole ? static_cast<float>(head) + 1 : static_cast<float>(head - whole) + 0.5F;
    return std::exp2(-parameters_.max_bias * steps / static_cast<float>(whole));
  }

  void add_mask(std::span<const std::uint32_t> cells) {
    const ggml_tensor* const mask = node_.src[3];
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if ((tile_.clear[cells[i] / 64] >> (cells[i] % 64) & 1) != 0) continue;
      float* score = scores_ + (i * cell_stride());
      for (std::size_t token = tile_.first_token; token < tile_.first_token + tile_.tokens;
           ++token) {
        const std::uint16_t* const half = row_of<const std::uint16_t>(*mask, token) + cells[i];
        const bool hidden = *half == kHiddenHalf;
        const float value =
            hidden || *half == 0 ? 0 : hn::GetLane(load_floats<hwy::float16_t>(half, 1));
        for (std::size_t head = 0; head < tile_.heads; ++head, score += query_stride()) {
          *score = hidden ? kHidden : *score + (slope(tile_.first_head + head) * value);
        }
      }
    }
  }

  void scale_output(std::size_t query, float factor) {
    if (factor == 1) return;
    float* const output = output_ + (query * value_size_);
    for (std::size_t i = 0; i < value_size_; i += kLanes) {
      hn::Store(hn::Load(Floats(), output + i) * hn::Set(Floats(), factor), Floats(), output + i);
    }
  }

  // The two `weigh` functions turn scores into weights relative to the highest score so far, and
  // shrink what earlier chunks added if that has risen.

  void weigh_wide(std::size_t cells) {
    const std::size_t stride = padded_queries_;
    for (std::size_t query = 0; query < stride; query += kLanes) {
      float* const scores = scores_ + query;
      const FloatVec before = hn::LoadU(Floats(), &highest_[query]);
      FloatVec highest = before;
      for (std::size_t i = 0; i < cells; ++i) {
        highest = hn::Max(highest, hn::Load(Floats(), scores + (i * stride)));
      }
      const FloatVec shrink = exp_or_zero(before - highest);
      FloatVec total = hn::LoadU(Floats(), &total_[query]) * shrink;
      for (std::size_t first = 0; first < kLanes; ++first) {
        FloatVec part = hn::Zero(Floats());
        for (std::size_t i = first; i < cells; i += kLanes) {
          const FloatVec weights = exp_or_zero(hn::Load(Floats(), scores + (i * stride)) - highest);
          hn::Store(weights, Floats(), scores + (i * stride));
          part += weights;
        }
        total += part;
      }
      hn::StoreU(highest, Floats(), &highest_[query]);
      hn::StoreU(total, Floats(), &total_[query]);
      std::array<float, kLanes> factors{};
      hn::StoreU(shrink, Floats(), factors.data());
      for (std::size_t lane = 0; lane < kLanes; ++lane) scale_output(query + lane, factors[lane]);
    }
  }

  void weigh_narrow(std::size_t cells) {
    for (std::size_t query = 0; query < queries_; ++query) {
      float* const scores = scores_ + (query * kChunkCells);
      std::fill(scores + cells, scores + round_up(cells, kLanes), kHidden);
      FloatVec highest = hn::Set(Floats(), highest_[query]);
      for (std::size_t i = 0; i < cells; i += kLanes) {
        highest = hn::Max(highest, hn::Load(Floats(), scores + i));
      }
      highest = hn::MaxOfLanes(Floats(), highest);
      raise_highest(query, hn::GetLane(highest));
      FloatVec total = hn::Zero(Floats());
      for (std::size_t i = 0; i < cells; i += kLanes) {
        const FloatVec weights = exp_or_zero(hn::Load(Floats(), scores + i) - highest);
        hn::Store(weights, Floats(), scores + i);
        total += weights;
      }
      std::array<float, kLanes> parts{};
      hn::StoreU(total, Floats(), parts.data());
      for (const float part : parts) total_[query] += part;
    }
  }

  void raise_highest(std::size_t query, float score) {
    if (score <= highest_[query]) return;
    const float shrink = hn::GetLane(exp_or_zero(hn::Set(Floats(), highest_[query] - score)));
    highest_[query] = score;
    total_[query] *= shrink;
    scale_output(query, shrink);
  }

  void store_outputs() {
    const ggml_tensor* const sinks = node_.src[4];
    for (std::size_t query = 0; query < queries_; ++query) {
      if (sinks != nullptr) {
        // A sink is a score with no value: it only takes weight from the others.
        const float sink = static_cast<const float*>(sinks->data)[head_of(query)];
        raise_highest(query, sink);
        total_[query] += std::exp(sink - highest_[query]);
      }
      scale_output(query, total_[query] == 0 ? 0 : 1 / total_[query]);
      std::memcpy(static_cast<char*>(node_.data) + (token_of(query) * node_.nb[2]) +
                      (head_of(query) * node_.nb[1]),
                  output_ + (query * value_size_), node_.nb[1]);
    }
  }

  const ggml_tensor& node_;
  const AttentionParameters& parameters_;
  const AttentionTile& tile_;
  std::size_t queries_;
  bool wide_;
  std::size_t padded_queries_;
  std::size_t key_size_;
  std::size_t value_size_;
  float* query_ = nullptr;
  float* output_ = nullptr;
  float* scores_ = nullptr;
  float* keys_ = nullptr;
  float* turned_keys_ = nullptr;
  float* values_ = nullptr;
  std::array<float, kMaxQueries> highest_{};
  std::array<float, kMaxQueries> total_{};
};

void attend_here(const ggml_tensor& node, const AttentionParameters& parameters,
                 const AttentionTile& tile) {
  TileRun(node, parameters, tile).run();
}

void scan_mask_here(std::span<const std::uint16_t> mask, std::uint64_t* seen,
                    std::uint64_t* clear) {
  const hn::Repartition<std::uint16_t, Floats> halves;
  const auto minus_infinity = hn::Set(halves, kHiddenHalf);
  for (std::size_t at = 0; at < mask.size(); at += 2 * kLanes) {
    const auto values = hn::LoadNOr(minus_infinity, halves, &mask[at], mask.size() - at);
    if (at % 64 == 0) seen[at / 64] = clear[at / 64] = 0;
    seen[at / 64] |= hn::BitsFromMask(halves, values != minus_infinity) << (at % 64);
    clear[at / 64] |= hn::BitsFromMask(halves, values == hn::Zero(halves)) << (at % 64);
  }
}

}  // namespace
}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels {

HWY_EXPORT(attend_here);
HWY_EXPORT(scan_mask_here);

void attend(const ggml_tensor& node, const AttentionParameters& parameters,
            const AttentionTile& tile) {
  HWY_DYNAMIC_DISPATCH(attend_here)(node, parameters, tile);
}

void scan_mask(std::span<const std::uint16_t> mask, std::uint64_t* seen, std::uint64_t* clear) {
  HWY_DYNAMIC_DISPATCH(scan_mask_here)(mask, seen, clear);
}

}  // namespace baton::kernels
#endif
