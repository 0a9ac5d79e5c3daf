#include "kernels/attention.h"

#include <algorithm>
#include <bit>

#include "base/types.h"
#include "kernels/tensors.h"

namespace baton::kernels {
namespace {

std::size_t words_per_token(const ggml_tensor& node) {
  return divide_up<std::size_t>(node.src[1]->ne[1], 64);
}

/// True if few cells are seen by only one of the two, so that one pass can serve both.
bool see_much_the_same(std::span<const std::uint64_t> a, std::span<const std::uint64_t> b) {
  std::size_t differ = 0;
  std::size_t shared = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    // Equal words are by far the commonest, and the baseline CPU has no instruction to count bits.
    if (a[i] == b[i] && (a[i] == 0 || ~a[i] == 0)) {
      shared += a[i] & 64;
      continue;
    }
    differ += std::popcount(a[i] ^ b[i]);
    shared += std::popcount(a[i] & b[i]);
  }
  return differ <= (shared / 4) + 1;
}

}  // namespace

bool Attention::supports(const ggml_tensor& node) {
  const ggml_tensor& queries = *node.src[0];
  const ggml_tensor& keys = *node.src[1];
  const ggml_tensor& values = *node.src[2];
  const ggml_tensor* const mask = node.src[3];
  return queries.type == GGML_TYPE_F32 && has_float_rows(queries) && has_float_rows(keys) &&
         has_float_rows(values) && queries.ne[3] == 1 && keys.ne[2] == values.ne[2] &&
         (mask == nullptr || (mask->type == GGML_TYPE_F16 && mask->ne[2] == 1));
}

void Attention::reserve(const ggml_tensor& node) {
  const std::size_t words = node.src[0]->ne[1] * words_per_token(node);
  if (seen_.size() >= words) return;
  seen_.resize(words);
  clear_.resize(words);
}

void Attention::plan_tiles(const ggml_tensor& node) {
  const auto tokens = static_cast<std::size_t>(node.src[0]->ne[1]);
  const auto all_heads = static_cast<std::size_t>(node.src[0]->ne[2]);
  const std::size_t group = all_heads / node.src[1]->ne[2];
  const std::size_t heads = std::min(group, AttentionTile::kMaxQueries);
  const std::size_t words = words_per_token(node);

  tiles_.clear();
  for (std::size_t first = 0, end = 0; first < tokens; first = end) {
    const std::span<std::uint64_t> seen(&seen_[first * words], words);
    const std::span<std::uint64_t> clear(&clear_[first * words], words);
    const std::size_t limit = std::min(tokens, first + (AttentionTile::kMaxQueries / heads));
    for (end = first + 1; end < limit && see_much_the_same(seen, {&seen_[end * words], words});
         ++end) {
      for (std::size_t i = 0; i < words; ++i) {
        seen[i] |= seen_[(end * words) + i];
        clear[i] &= clear_[(end * words) + i];
      }
    }
    for (std::size_t head = 0; head < all_heads; head += tiles_.back().heads) {
      tiles_.push_back(
          {first, end - first, head, std::min(heads, group - (head % group)), seen, clear});
    }
  }
  // One head's keys and values stay in the cache while all the tokens use them.
  std::ranges::stable_sort(tiles_, {}, &AttentionTile::first_head);
}

void Attention::compute(const ggml_tensor& node, const AttentionParameters& parameters,
                        const Member& member) {
  if (ggml_is_empty(&node)) return;
  const auto tokens = static_cast<std::size_t>(node.src[0]->ne[1]);
  const auto cells = static_cast<std::size_t>(node.src[1]->ne[1]);
  const std::size_t words = words_per_token(node);
  for (std::size_t i = member.share_begin(tokens); i < member.share_end(tokens); ++i) {
    if (node.src[3] != nullptr) {
      scan_mask({row_of<const std::uint16_t>(*node.src[3], i), cells}, &seen_[i * words],
                &clear_[i * words]);
      continue;
    }
    for (std::size_t word = 0; word < words; ++word) {
      const std::size_t beyond = std::max(cells, 64 * (word + 1)) - cells;
      seen_[(i * words) + word] = clear_[(i * words) + word] = ~std::uint64_t{0} >> beyond;
    }
  }
  member.meet();
  if (member.leads()) plan_tiles(node);
  member.meet();
  for (std::size_t i = member.claim(); i < tiles_.size(); i = member.claim()) {
    attend(node, parameters, tiles_[i]);
  }
}

}  // namespace baton::kernels
