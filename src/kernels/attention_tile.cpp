// Flash attention for one tile. The cells that it sees are taken a chunk at a time: their keys
// become floats, are scored, and go through a running softmax that weights their values.
//
// A query's result depends only on the cells that it sees, and on their order. Each sum takes one
// cell after the other, a hidden cell adds exactly 0, and the softmax's reference score moves at
// the very cell that makes it. So neither the other queries nor the ends of chunks change a bit.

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
/// Weights are relative to a reference, which becomes the first score that is this far above it.
constexpr float kHeadroom = 16;

bool has_bit(const std::uint64_t* words, std::uint32_t bit) {
  return (words[bit / 64] >> (bit % 64) & 1) != 0;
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
    memory.assign(query_floats + output_floats + (2 * score_floats) +
                      (kChunkCells * ((2 * key_size_) + value_size_)),
                  0.0F);
    query_ = memory.data();
    output_ = query_ + query_floats;
    scores_ = output_ + output_floats;
    weights_ = scores_ + score_floats;
    keys_ = weights_ + score_floats;
    turned_keys_ = keys_ + (kChunkCells * key_size_);
    values_ = turned_keys_ + (kChunkCells * key_size_);
    std::fill_n(reference_.begin(), queries_, kNoScore);
  }

  void run() {
    load_queries();
    for (std::span<const std::uint32_t> rest = seen_cells(); !rest.empty();) {
      const auto chunk = rest.first(std::min(rest.size(), kChunkCells));
      load_cells(*node_.src[1], rest, keys_, key_size_);
      wide_ ? score_wide(chunk.size()) : score_narrow(chunk.size());
      if (parameters_.soft_cap != 0) cap_scores();
      add_mask(chunk);
      load_cells(*node_.src[2], rest, values_, value_size_);
      for (std::size_t begin = 0; begin < chunk.size();) {
        const std::size_t end =
            wide_ ? weigh_wide(begin, chunk.size()) : weigh_narrow(begin, chunk.size());
        add_product({weights_ + (begin * cell_stride()), query_stride(), cell_stride()},
                    values_ + (begin * value_size_), output_,
                    {round_up(queries_, kProductRows), end - begin, value_size_});
        if (end < chunk.size()) follow_scores(end);
        begin = end;
      }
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

  /// Also finds the cells whose mask is 0 for all of the tokens.
  std::span<const std::uint32_t> seen_cells() {
    const auto words = divide_up<std::size_t>(node_.src[1]->ne[1], 64);
    thread_local std::vector<std::uint64_t> bits;
    thread_local std::vector<std::uint32_t> cells;
    bits.assign(tile_.seen, tile_.seen + words);
    bits.insert(bits.end(), tile_.clear, tile_.clear + words);
    std::uint64_t* const seen = bits.data();
    for (std::size_t token = 1; token < tile_.tokens; ++token) {
      for (std::size_t i = 0; i < words; ++i) {
        seen[i] |= tile_.seen[(token * words) + i];
        seen[words + i] &= tile_.clear[(token * words) + i];
      }
    }
    clear_ = seen + words;
    cells.resize(tile_.cells->size());
    return {cells.begin(),
            std::ranges::copy_if(*tile_.cells, cells.begin(), [&](std::uint32_t cell) {
              return has_bit(seen, cell);
            }).out};
  }

  void load_queries() {
    const ggml_tensor& q = *node_.src[0];
    const float scale = parameters_.scale / (parameters_.soft_cap != 0 ? parameters_.soft_cap : 1);
    for (std::size_t query = 0; query < queries_; ++query) {
      const auto* const from =
          row_at<const float>(q, token_of(query), head_of(query), tile_.stream);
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
    const auto* const base = row_at<const std::uint8_t>(cache, 0, head, tile_.stream);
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
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (has_bit(clear_, cells[i])) continue;
      float* score = scores_ + (i * cell_stride());
      for (std::size_t token = tile_.first_token; token < tile_.first_token + tile_.tokens;
           ++token) {
        const std::uint16_t* const half = mask_row(node_, tile_.stream, token) + cells[i];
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

  // The two `weigh` functions turn the scores of a chunk's cells into weights, from `begin` up to
  // the first cell that would move a reference. They return that cell's number, or `cells`.

  std::size_t weigh_wide(std::size_t begin, std::size_t cells) {
    const std::size_t stride = padded_queries_;
    for (std::size_t query = 0; query < stride; query += kLanes) {
      const FloatVec limit = hn::LoadU(Floats(), &reference_[query]) + hn::Set(Floats(), kHeadroom);
      for (std::size_t i = begin; i < cells; ++i) {
        if (!hn::AllFalse(Floats(), hn::Load(Floats(), scores_ + (i * stride) + query) > limit))
          cells = i;
      }
    }
    for (std::size_t query = 0; query < stride; query += kLanes) {
      const FloatVec reference = hn::LoadU(Floats(), &reference_[query]);
      FloatVec total = hn::LoadU(Floats(), &total_[query]);
      for (std::size_t at = (begin * stride) + query; at < cells * stride; at += stride) {
        const FloatVec weights = exp_or_zero(hn::Load(Floats(), scores_ + at) - reference);
        hn::Store(weights, Floats(), weights_ + at);
        total += weights;
      }
      hn::StoreU(total, Floats(), &total_[query]);
    }
    return cells;
  }

  std::size_t weigh_narrow(std::size_t begin, std::size_t cells) {
    for (std::size_t query = 0; query < queries_; ++query) {
      const FloatVec reference = hn::Set(Floats(), reference_[query]);
      for (std::size_t i = begin / kLanes * kLanes; i < cells; i += kLanes) {
        const FloatVec scores = hn::Load(Floats(), scores_ + (query * kChunkCells) + i);
        const auto over =
            hn::FindFirstTrue(Floats(), scores > reference + hn::Set(Floats(), kHeadroom));
        if (over >= 0) cells = std::min(cells, i + over);
        hn::Store(exp_or_zero(hn::Min(scores - reference, hn::Set(Floats(), 2 * kHeadroom))),
                  Floats(), weights_ + (query * kChunkCells) + i);
      }
    }
    for (std::size_t query = 0; query < padded_queries_; query += kProductRows) {
      std::array<float, kProductRows> totals{};
      std::copy_n(&total_[query], kProductRows, totals.begin());
      for (std::size_t i = begin; i < cells; ++i) {
        BATON_UNROLL for (std::size_t r = 0; r < kProductRows; ++r) totals[r] +=
            weights_[((query + r) * kChunkCells) + i];
      }
      std::ranges::copy(totals, &total_[query]);
    }
    return cells;
  }

  void follow_scores(std::size_t cell) {
    for (std::size_t query = 0; query < queries_; ++query)
      follow_score(query, scores_[(query * query_stride()) + (cell * cell_stride())]);
  }

  /// Moves the reference if the score calls for it, and shrinks what has been added so far.
  void follow_score(std::size_t query, float score) {
    if (!(score > reference_[query] + kHeadroom)) return;
    const float shrink = exp_of(std::exchange(reference_[query], score) - score);
    total_[query] *= shrink;
    scale_output(query, shrink);
  }

  static float exp_of(float x) { return hn::GetLane(exp_or_zero(hn::Set(Floats(), x))); }

  void store_outputs() {
    const ggml_tensor* const sinks = node_.src[4];
    for (std::size_t query = 0; query < queries_; ++query) {
      if (sinks != nullptr) {
        // A sink is a score with no value: it only takes weight from the others.
        const float sink = static_cast<const float*>(sinks->data)[head_of(query)];
        follow_score(query, sink);
        total_[query] += exp_of(sink - reference_[query]);
      }
      scale_output(query, total_[query] == 0 ? 0 : 1 / total_[query]);
      std::memcpy(row_at<float>(node_, head_of(query), token_of(query), tile_.stream),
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
  const std::uint64_t* clear_ = nullptr;
  float* query_ = nullptr;
  float* output_ = nullptr;
  float* scores_ = nullptr;
  float* weights_ = nullptr;
  float* keys_ = nullptr;
  float* turned_keys_ = nullptr;
  float* values_ = nullptr;
  std::array<float, kMaxQueries> reference_{};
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
