#include "kernels/cell_order.h"

#include <algorithm>

#include "kernels/tensors.h"

namespace baton::kernels {
namespace {

/// The view of a cache that `keys` is or, for a cache of F32, was cast from. A cell is a row of it.
const ggml_tensor* cache_view(const ggml_tensor& keys) {
  const bool is_cast = keys.src[1] == &keys;
  const ggml_tensor& view = is_cast ? *keys.src[0] : keys;
  const ggml_tensor* const cache = view.view_src;
  return cache != nullptr && cache->op == GGML_OP_NONE && view.nb[1] == cache->nb[1] ? &view
                                                                                     : nullptr;
}

std::size_t cell_at(const ggml_tensor& cache, const void* address) {
  return (static_cast<const char*>(address) - static_cast<const char*>(cache.data)) / cache.nb[1];
}

}  // namespace

void CellOrder::follow(const ggml_tensor& keys) {
  if (const ggml_tensor* const view = cache_view(keys)) follow_cache(*view->view_src);
}

void CellOrder::record(const ggml_tensor& node) {
  const auto found = stamps_.find(node.view_src);
  if (found == stamps_.end()) return;
  for (std::int64_t row = 0; row < ggml_nrows(node.src[0]); ++row)
    found->second[cell_at(*node.view_src, row_to_set(node, row))] = ++writes_;
}

void CellOrder::record(const ggml_tensor& cache, std::span<const std::int64_t> cells) {
  const auto found = stamps_.find(&cache);
  if (found == stamps_.end()) return;
  for (const std::int64_t cell : cells) found->second.at(cell) = ++writes_;
}

std::span<const std::uint64_t> CellOrder::of_cache(const ggml_tensor& cache) const {
  const auto found = stamps_.find(&cache);
  return found != stamps_.end() ? found->second : std::span<const std::uint64_t>();
}

void CellOrder::copy_stream(int from, int to) {
  for (auto& [cache, stamps] : stamps_) {
    const std::int64_t cells = cache->ne[1];
    if (std::max(from, to) < cache->ne[2])
      std::copy_n(stamps.begin() + (from * cells), cells, stamps.begin() + (to * cells));
  }
}

std::span<const std::uint64_t> CellOrder::of(const ggml_tensor& keys, std::size_t stream) const {
  const ggml_tensor* const view = cache_view(keys);
  if (view == nullptr) return {};
  const std::size_t first =
      cell_at(*view->view_src, static_cast<const char*>(view->data) + (stream * view->nb[3]));
  return std::span(stamps_.at(view->view_src)).subspan(first, view->ne[1]);
}

}  // namespace baton::kernels
