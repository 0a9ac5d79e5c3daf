#include "kernels/head_start.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "kernels/matmul.h"
#include "kernels/row_ops.h"
#include "kernels/tensors.h"

namespace baton::kernels {
namespace {

bool reads(const ggml_tensor& node, const ggml_tensor& tensor) {
  return std::ranges::any_of(node.src, [&](const ggml_tensor* source) {
    return source != nullptr && owner_of(source) == owner_of(&tensor);
  });
}

/// A norm, or a sum or product with a row or with as many rows.
bool is_row_by_row(const ggml_tensor& node, const ggml_tensor& sum) {
  const auto fits = [&](const ggml_tensor* operand) {
    return operand == nullptr || (ggml_is_contiguous(operand) &&
                                  (ggml_are_same_shape(operand, &sum) || ggml_is_vector(operand)));
  };
  constexpr std::array kOps = {GGML_OP_ADD, GGML_OP_MUL, GGML_OP_NORM, GGML_OP_RMS_NORM};
  return std::ranges::count(kOps, node.op) > 0 && ggml_are_same_shape(&node, &sum) && fits(&node) &&
         std::ranges::all_of(node.src, fits) && row_kernel(node);
}

/// The largest, and the next with the same input, until they take about as long as a gigabit link
/// does to bring that input.
void keep_largest(std::vector<ggml_tensor*>& products) {
  std::ranges::stable_sort(products, std::greater(),
                           [](const ggml_tensor* product) { return product->ne[0]; });
  const ggml_tensor* const input = products.front()->src[1];
  std::erase_if(products, [&](const ggml_tensor* product) { return product->src[1] != input; });
  std::size_t kept = 0;
  for (std::int64_t width = 0; kept < products.size() && width < 2 * input->ne[0]; ++kept)
    width += products[kept]->ne[0];
  products.resize(kept);
}

/// Whether any of the nodes may read or write the tensor's memory. One on a GPU names only copies
/// of its operands, which are made at its turn.
bool is_in_use(const ggml_tensor& tensor, std::span<ggml_tensor* const> nodes) {
  const auto is_there = [&](const ggml_tensor* other) {
    return other != nullptr && overlaps(tensor, *other);
  };
  return std::ranges::any_of(nodes, [&](const ggml_tensor* node) {
    return (is_computed(*node) && !is_view(*node) && !runs_on_cpu(*node)) || is_there(node) ||
           std::ranges::any_of(node->src, is_there);
  });
}

}  // namespace

std::optional<HeadStart> HeadStart::find(const ggml_tensor& sum,
                                         std::span<ggml_tensor* const> later) {
  if (!runs_on_cpu(sum) || ggml_is_vector(&sum) || !ggml_is_matrix(&sum)) return std::nullopt;
  // A node on a GPU may read a copy of the sum.
  const auto first = std::ranges::find_if(later, [&](const ggml_tensor* node) {
    return is_computed(*node) && !is_view(*node) && (reads(*node, sum) || !runs_on_cpu(*node));
  });
  if (first == later.end() || !runs_on_cpu(**first) || !is_row_by_row(**first, sum))
    return std::nullopt;

  // Each node that can be computed as early as the first, with the one that it follows from.
  std::map<ggml_tensor*, ggml_tensor*> early = {{*first, nullptr}};
  const std::set<const ggml_tensor*> to_come(first, later.end());
  const auto is_at_hand = [&](const ggml_tensor* operand) {
    // Other leaves may be copies from a GPU, which are made later.
    return operand == nullptr || is_weight(*operand) ||
           (operand->op != GGML_OP_NONE && !is_view(*operand) && !to_come.contains(operand));
  };
  std::vector<ggml_tensor*> products;
  for (ggml_tensor* node : std::span(first + 1, later.end())) {
    const int at = early.contains(node->src[0]) ? 0 : 1;
    if (!early.contains(node->src[at]) || !is_at_hand(node->src[1 - at]) || !is_computed(*node) ||
        !runs_on_cpu(*node))
      continue;
    if (is_row_by_row(*node, sum)) early[node] = node->src[at];
    if (at == 1 && node->op == GGML_OP_MUL_MAT && is_weight(*node->src[0]) &&
        Matmul::can_go_in_parts(*node) && Matmul::supports(*node)) {
      products.push_back(node);
    }
  }
  if (products.empty()) return std::nullopt;
  keep_largest(products);

  HeadStart start{.path = {}, .products = {}, .part_rows = Matmul::part_rows(*products.front())};
  if (std::cmp_less_equal(sum.ne[1], start.part_rows)) return std::nullopt;
  for (ggml_tensor* node = products.front()->src[1]; node != nullptr; node = early[node])
    start.path.insert(start.path.begin(), {node, 0, {}});
  start.path.front().aside.reset();
  start.floats = start.part_rows * sum.ne[0];
  for (ggml_tensor* product : products) {
    start.products.push_back({product, std::nullopt, {}});
    if (!is_in_use(*product, {first, std::find(first, later.end(), product)})) continue;
    start.products.back().aside = start.floats;
    start.floats += ggml_nelements(product);
  }
  return start;
}

void HeadStart::compute(std::span<float> aside, const std::function<void(std::size_t)>& await,
                        const Member& member) const {
  const auto rows = static_cast<std::size_t>(path.front().tensor->ne[1]);
  for (std::size_t done = 0; done < rows; done += part_rows) {
    const std::size_t count = std::min(part_rows, rows - done);
    if (member.leads()) await(done + count);
    ggml_tensor before{};
    for (const ggml_tensor* source = nullptr; const Node& node : path) {
      ggml_tensor part = rows_of(*node.tensor, done, count);
      if (node.aside) part.data = &aside[*node.aside];
      std::array<ggml_tensor, 2> operands{};
      for (std::size_t at = 0; at < operands.size(); ++at) {
        ggml_tensor*& operand = part.src[at];
        if (operand == nullptr || ggml_is_vector(operand)) continue;
        operands[at] = operand == source ? before : rows_of(*operand, done, count);
        operand = &operands[at];
      }
      member.meet();
      node.kernel(part, member);
      before = part;
      source = node.tensor;
    }
    for (const Node& node : products) {
      ggml_tensor product = *node.tensor;
      if (node.aside) product.data = &aside[*node.aside];
      product.src[1] = &before;
      member.meet();
      node.kernel(rows_of(product, done, count), member);
    }
  }
}

}  // namespace baton::kernels
