#pragma once

#include <ggml.h>

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace baton::kernels {

/// Remembers in which order the cells of each cache of keys were written. A sequence's tokens are
/// written in the order of their positions, wherever libllama puts them. So attention that adds in
/// this order gives the same bits for any placement.
class CellOrder {
 public:
  /// Starts to follow the cache that `keys` shows, if it shows one. Not while a node is computed.
  void follow(const ggml_tensor& keys);

  void follow_cache(const ggml_tensor& cache) { stamps_[&cache].resize(ggml_nrows(&cache)); }

  /// Notes the cells that a SET_ROWS node writes.
  void record(const ggml_tensor& node);
  /// The same for cells that are written in another way.
  void record(const ggml_tensor& cache, std::span<const std::int64_t> cells);

  /// Notes a copy in the caches that have a stream for each sequence. Others share the cells.
  void copy_stream(int from, int to);

  /// For each cell of one stream of `keys`, a number that grows with each write. Empty if they are
  /// not a followed cache.
  std::span<const std::uint64_t> of(const ggml_tensor& keys, std::size_t stream) const;
  /// The same for all the streams of a cache.
  std::span<const std::uint64_t> of_cache(const ggml_tensor& cache) const;

 private:
  std::unordered_map<const ggml_tensor*, std::vector<std::uint64_t>> stamps_;
  std::uint64_t writes_ = 0;
};

}  // namespace baton::kernels
