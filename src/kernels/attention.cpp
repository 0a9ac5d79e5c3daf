#include "kernels/attention.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <span>

#include "base/types.h"
#include "kernels/tensors.h"

namespace baton::kernels {
namespace {

/// A tile of fewer heads would take as long.
constexpr std::size_t kFewestHeads = 4;

std::size_t words_per_token(const ggml_tensor& node) {
  return divide_up<std::size_t>(node.src[1]->ne[1], 64);
}

std::size_t tokens_per_stream(const ggml_tensor& node) { return node.src[0]->ne[1]; }

std::size_t all_tokens(const ggml_tensor& node) {
  return tokens_per_stream(node) * node.src[0]->ne[3];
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
         has_float_rows(values) && keys.ne[2] == values.ne[2] && keys.ne[3] == queries.ne[3] &&
         values.ne[3] == queries.ne[3] &&
         (mask == nullptr || (mask->type == GGML_TYPE_F16 && mask->ne[2] == 1));
}

void Attention::reserve(const ggml_tensor& node) {
  cell_order_.follow(*node.src[1]);
  const std::size_t words = all_tokens(node) * words_per_token(node);
  for (Plan& plan : plans_) {
    if (plan.seen.size() >= words) continue;
    plan.seen.resize(words);
    plan.clear.resize(words);
  }
}

void Attention::start_graph() {
  shares_plans_ = true;
  for (Plan& plan : plans_) plan.mask = nullptr;
}

void Attention::group_tokens(const ggml_tensor& node) {
  Plan& plan = plans_.front();
  const std::size_t words = words_per_token(node);
  std::vector<std::uint64_t> seen(words);
  plan.groups.clear();
  for (std::size_t token = 0; token < all_tokens(node); ++token) {
    const std::span<const std::uint64_t> own(&plan.seen[token * words], words);
    if (token % tokens_per_stream(node) == 0 || !see_much_the_same(seen, own)) {
      plan.groups.push_back({token, 0, {}});
      std::ranges::fill(seen, 0);
    }
    std::ranges::transform(seen, own, seen.begin(), std::bit_or());
    ++plan.groups.back().tokens;
  }
}

void Attention::list_cells(const ggml_tensor& node, Group& group) const {
  const std::size_t words = words_per_token(node);
  const std::uint64_t* const seen = &plans_.front().seen[group.first_token * words];
  for (std::size_t word = 0; word < words; ++word) {
    std::uint64_t bits = 0;
    for (std::size_t token = 0; token < group.tokens; ++token) bits |= seen[(token * words) + word];
    for (; bits != 0; bits &= bits - 1)
      group.cells.push_back(static_cast<std::uint32_t>((64 * word) + std::countr_zero(bits)));
  }
  const auto stamps = cell_order_.of(*node.src[1], group.first_token / tokens_per_stream(node));
  const auto stamp = [&](std::uint32_t cell) { return stamps[cell]; };
  if (!stamps.empty() && !std::ranges::is_sorted(group.cells, {}, stamp))
    std::ranges::stable_sort(group.cells, {}, stamp);
}

void Attention::make_plan(const ggml_tensor& node, const Member& member) {
  Plan& plan = plans_.front();
  const std::size_t tokens = all_tokens(node);
  const auto cells = static_cast<std::size_t>(node.src[1]->ne[1]);
  const std::size_t words = words_per_token(node);
  for (std::size_t i = member.share_begin(tokens); i < member.share_end(tokens); ++i) {
    if (node.src[3] != nullptr) {
      scan_mask({mask_row(node, i / tokens_per_stream(node), i % tokens_per_stream(node)), cells},
                &plan.seen[i * words], &plan.clear[i * words]);
      continue;
    }
    for (std::size_t word = 0; word < words; ++word) {
      const std::size_t beyond = std::max(cells, 64 * (word + 1)) - cells;
      plan.seen[(i * words) + word] = plan.clear[(i * words) + word] = ~std::uint64_t{0} >> beyond;
    }
  }
  member.meet();
  if (member.leads()) {
    group_tokens(node);
    plan_tiles(node, member.count);
  }
  member.meet();
  for (std::size_t i = member.claim(); i < plan.groups.size(); i = member.claim())
    list_cells(node, plan.groups[i]);
  member.meet();
}

void Attention::plan_tiles(const ggml_tensor& node, std::size_t threads) {
  const Plan& plan = plans_.front();
  const auto all_heads = static_cast<std::size_t>(node.src[0]->ne[2]);
  const std::size_t sharing = all_heads / node.src[1]->ne[2];
  const std::size_t words = words_per_token(node);
  // With few tokens, the heads that share keys are divided, so that every thread has some.
  const std::size_t per_thread = divide_up(all_tokens(node) * all_heads, threads);
  const std::size_t queries = std::clamp(per_thread, kFewestHeads, AttentionTile::kMaxQueries);
  const std::size_t heads = divide_up(sharing, divide_up(sharing, queries));

  tiles_.clear();
  // One head's keys and values stay in the core's cache while all the tokens use them.
  for (std::size_t head = 0; head < all_heads; head += tiles_.back().heads) {
    for (const Group& group : plan.groups) {
      const std::size_t end = group.first_token + group.tokens;
      for (std::size_t token = group.first_token; token < end; token += tiles_.back().tokens) {
        tiles_.push_back({token / tokens_per_stream(node), token % tokens_per_stream(node),
                          std::min(queries / heads, end - token), head,
                          std::min(heads, sharing - (head % sharing)), &group.cells,
                          &plan.seen[token * words], &plan.clear[token * words]});
      }
    }
  }
}

void Attention::compute(const ggml_tensor& node, const AttentionParameters& parameters,
                        const Member& member) {
  if (ggml_is_empty(&node)) return;
  if (member.leads()) {
    const ggml_tensor* const mask = shares_plans_ ? node.src[3] : nullptr;
    if (plans_.front().mask != mask) std::swap(plans_.front(), plans_.back());
    has_plan_ = std::exchange(plans_.front().mask, mask) == mask && mask != nullptr;
    if (has_plan_) plan_tiles(node, member.count);
  }
  member.meet();
  if (!has_plan_) make_plan(node, member);
  for (std::size_t i = member.claim(); i < tiles_.size(); i = member.claim()) {
    attend(node, parameters, tiles_[i]);
  }
}

}  // namespace baton::kernels
