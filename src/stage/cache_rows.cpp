#include "stage/cache_rows.h"

#include <ggml-backend.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "llama/memory.h"
#include "stage/tensor_roles.h"

namespace baton {
namespace {

/// libllama gives every context at least this many cells.
constexpr int kProbeTokens = 256;

/// The bytes that sequence 0 has in each tensor, in libllama's order.
using Sizes = std::vector<std::pair<ggml_tensor*, std::size_t>>;

Sizes measure_sequence(llama_context& context, bool only_partial) {
  Sizes sizes;
  visit_extents(context, 0, only_partial, [&](ggml_tensor& cache, std::size_t, std::size_t bytes) {
    if (sizes.empty() || sizes.back().first != &cache) sizes.emplace_back(&cache, 0);
    sizes.back().second += bytes;
  });
  return sizes;
}

std::size_t size_in(const Sizes& sizes, const ggml_tensor* tensor) {
  const auto found = std::ranges::find(sizes, tensor, &Sizes::value_type::first);
  return found != sizes.end() ? found->second : 0;
}

/// Calls `copy(offset in the tensor, offset in the piece, bytes)` for each run of `cells`. They are
/// those from `first` on, of the `count` that the piece has. Without flash attention, the values
/// are transposed: each of a token's numbers lies in a plane of its own, and so they do in a piece.
void for_each_run(const ggml_tensor& tensor, bool is_transposed,
                  std::span<const std::int64_t> cells, std::size_t first, std::size_t count,
                  const auto& copy) {
  const std::size_t planes = is_transposed ? tensor.ne[0] : 1;
  const std::size_t width = tensor.nb[1] / planes;
  const auto height = static_cast<std::size_t>(tensor.ne[1]);
  for (std::size_t begin = 0, end = 1; begin < cells.size(); begin = end++) {
    while (end < cells.size() && cells[end] == cells[end - 1] + 1) ++end;
    const auto cell = static_cast<std::size_t>(cells[begin]);
    for (std::size_t plane = 0; plane < planes; ++plane) {
      copy((cell / height * tensor.nb[2]) + (((plane * height) + (cell % height)) * width),
           ((plane * count) + first + begin) * width, (end - begin) * width);
    }
  }
}

void expect_of_piece(bool holds, const KvPiece& piece) {
  if (!holds) fail(ErrorKind::kInvalidArgument, "stored KV does not fit layer {}", piece.layer);
}

}  // namespace

void CacheRows::as_blank(const std::function<void()>& decode) {
  note_change();
  writes_.set_blank(true);
  try {
    decode();
  } catch (...) {
    writes_.set_blank(false);
    throw;
  }
  writes_.set_blank(false);
}

std::optional<CacheRows::Cache> CacheRows::classify(ggml_tensor& tensor, std::size_t bytes_of_one,
                                                    std::size_t bytes_of_many,
                                                    bool may_be_window) const {
  const std::size_t cells = bytes_of_many / tensor.nb[1];
  if (!layer_of(tensor) || cells * tensor.nb[1] != bytes_of_many || cells == 0) return std::nullopt;
  if (bytes_of_one == bytes_of_many) return Cache{&tensor, Kind::kState};
  const bool is_transposed = writes_.layout_of(tensor) == CacheWrites::Layout::kTransposed;
  if (may_be_window) return Cache{&tensor, Kind::kWindow, 1, is_transposed};
  if (cells == kProbeTokens) return Cache{&tensor, Kind::kTokens, 1, is_transposed};
  if (kProbeTokens % cells != 0 || is_transposed || bytes_of_one > 0) return std::nullopt;
  return Cache{&tensor, Kind::kCompressed, kProbeTokens / static_cast<int>(cells)};
}

std::optional<KvShape> CacheRows::probe(const AddBlankRows& add, bool can_truncate) {
  window_ = llama_model_n_swa(llama_get_model(&context_));
  add(0, 1);
  const Sizes of_one = measure_sequence(context_, false);
  add(1, kProbeTokens);
  const Sizes partial = measure_sequence(context_, true);

  // libllama does not tell DeepSeek V4's window, which shows in the cells that its caches keep.
  for (const auto& [tensor, bytes] : partial) {
    if (window_ == 0 && bytes > size_in(of_one, tensor) && bytes < kProbeTokens * tensor->nb[1])
      window_ = static_cast<int>(bytes / tensor->nb[1]);
  }

  KvShape shape{.window = window_};
  std::map<int, int> counts;
  for (const auto& [tensor, bytes] : measure_sequence(context_, false)) {
    // A layer may have a tensor for a state that its kind does not use.
    if (bytes == 0) continue;
    const std::optional<Cache> cache = classify(*tensor, size_in(of_one, tensor), bytes,
                                                window_ > 0 && size_in(partial, tensor) > 0);
    if (!cache || (can_truncate && cache->kind == Kind::kState)) return std::nullopt;
    const bool is_by_token = cache->kind == Kind::kTokens || cache->kind == Kind::kWindow;
    // Such as a prediction layer's, in the main context.
    if (is_by_token && writes_.layout_of(*tensor) == CacheWrites::Layout::kNeverWritten) continue;
    const CacheShares* const shares = shares_of(*tensor);
    const auto cell_bytes = static_cast<double>(
        shares != nullptr ? ggml_row_size(tensor->type, shares->width) : tensor->nb[1]);
    if (cache->kind == Kind::kState) {
      shape.state_bytes +=
          cell_bytes * static_cast<double>(bytes) / static_cast<double>(tensor->nb[1]);
    } else {
      (cache->kind == Kind::kWindow ? shape.window_token_bytes : shape.token_bytes) +=
          cell_bytes / cache->tokens_per_cell;
    }
    const int layer = layer_of(*tensor).value_or(0);
    if (!layers_.contains(layer) || tensor->data == nullptr) continue;
    caches_[{first_layer_ + layer, counts[layer]++}] = *cache;
    if (is_by_token && !cache->is_transposed && guides_.emplace(cache->kind, tensor).second)
      writes_.order().follow_cache(*tensor);
  }
  return shape;
}

const CacheShares* CacheRows::shares_of(const ggml_tensor& tensor) const {
  if (division_ == nullptr) return nullptr;
  const auto found = division_->caches.find(std::string_view(tensor.name));
  if (found == division_->caches.end()) return nullptr;
  if (total_of(found->second.runs.at(division_->rank)) != tensor.ne[0])
    fail(ErrorKind::kInvalidArgument, "the share of {} is not as wide as the cache", tensor.name);
  return &found->second;
}

std::optional<PieceFormat> CacheRows::format_of(const KvPiece& piece) const {
  const auto found = caches_.find({piece.layer, piece.cache});
  if (found == caches_.end()) return std::nullopt;
  const Cache& cache = found->second;
  return PieceFormat{shares_of(*cache.tensor), cache.tensor->type, cache.is_transposed};
}

void CacheRows::note_change(const CacheOp& op) {
  located_.reset();
  if (op.copies()) writes_.order().copy_stream(raw(op.source), raw(op.sequence));
}

const ggml_tensor* CacheRows::guide_of(const Cache& cache) const {
  const auto guide = guides_.find(cache.kind);
  return guide != guides_.end() ? guide->second : cache.tensor;
}

/// In the order of their tokens, which is that in which they were written.
std::span<const std::int64_t> CacheRows::cells_of(const Cache& cache, SequenceId sequence) {
  if (!located_ || located_->sequence != sequence) {
    Location found{sequence};
    for (const auto& [place, held] : caches_) found.cells[guide_of(held)];
    llama_synchronize(&context_);
    visit_extents(context_, raw(sequence), false,
                  [&](const ggml_tensor& tensor, std::size_t offset, std::size_t bytes) {
                    const auto cells = found.cells.find(&tensor);
                    if (cells == found.cells.end()) return;
                    for (std::size_t at = offset; at < offset + bytes; at += tensor.nb[1])
                      cells->second.push_back(static_cast<std::int64_t>(at / tensor.nb[1]));
                  });
    for (const auto& [kind, guide] : guides_) {
      const std::span<const std::uint64_t> stamps = writes_.order().of_cache(*guide);
      std::ranges::sort(found.cells[guide], {}, [&](std::int64_t cell) { return stamps[cell]; });
    }
    located_ = std::move(found);
  }
  return located_->cells.at(guide_of(cache));
}

bool CacheRows::save(const CacheOp& op, std::vector<KvPiece>& pieces) {
  for (const auto& [place, cache] : caches_) {
    const bool is_in_tail = cache.kind == Kind::kWindow || cache.kind == Kind::kState;
    if (is_in_tail && !op.with_state) continue;
    std::span<const std::int64_t> cells = cells_of(cache, op.sequence);
    if (is_in_tail && cells.empty()) return false;
    if (cache.kind == Kind::kWindow)
      cells = cells.last(std::min<std::size_t>(cells.size(), window_));
    if (!is_in_tail) {
      const int end = op.length / cache.tokens_per_cell;
      if (end > std::ssize(cells)) return false;
      cells = cells.first(end).subspan(op.begin / cache.tokens_per_cell);
    }
    if (cells.empty()) continue;
    const ggml_tensor& tensor = *cache.tensor;
    std::string bytes(cells.size() * tensor.nb[1], '\0');
    for_each_run(tensor, cache.is_transposed, cells, 0, cells.size(),
                 [&](std::size_t in_tensor, std::size_t in_piece, std::size_t count) {
                   ggml_backend_tensor_get(&tensor, &bytes[in_piece], in_tensor, count);
                 });
    pieces.push_back({place.first, place.second, std::make_shared<std::string>(std::move(bytes))});
  }
  return true;
}

void CacheRows::load(KvLoad& load) {
  std::erase_if(load.pieces, [&](const KvPiece& piece) {
    const auto found = caches_.find({piece.layer, piece.cache});
    if (found == caches_.end()) return false;
    const Cache& cache = found->second;
    std::span<const std::int64_t> cells = cells_of(cache, load.sequence);
    const std::size_t count = piece.bytes->size() / cache.tensor->nb[1];
    expect_of_piece(count * cache.tensor->nb[1] == piece.bytes->size(), piece);
    std::size_t first = 0;
    if (cache.kind == Kind::kState) {
      expect_of_piece(count == cells.size(), piece);
    } else if (cache.kind == Kind::kWindow) {
      // Either side may have further cells, which no later token can see.
      cells = cells.last(std::min<std::size_t>(
          {cells.size(), count, static_cast<std::size_t>(load.to - load.from)}));
      first = count - cells.size();
    } else {
      const int ratio = cache.tokens_per_cell;
      const int begin = std::max(load.begin, load.from) / ratio;
      const int end = std::max(begin, std::min(load.end, load.to) / ratio);
      expect_of_piece(std::cmp_equal(count, (load.end / ratio) - (load.begin / ratio)) &&
                          end <= std::ssize(cells),
                      piece);
      cells = cells.first(end).subspan(begin);
      first = begin - (load.begin / ratio);
    }
    for_each_run(*cache.tensor, cache.is_transposed, cells, first, count,
                 [&](std::size_t in_tensor, std::size_t in_piece, std::size_t bytes) {
                   ggml_backend_tensor_set(cache.tensor, &(*piece.bytes)[in_piece], in_tensor,
                                           bytes);
                 });
    return true;
  });
}

}  // namespace baton
