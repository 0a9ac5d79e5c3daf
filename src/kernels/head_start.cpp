#include "kernels/head_start.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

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
  ggml_tensor* product = nullptr;
  for (ggml_tensor* node : std::span(first + 1, later.end())) {
    const int at = early.contains(node->src[0]) ? 0 : 1;
    if (!early.contains(node->src[at]) || !is_at_hand(node->src[1 - at]) || !is_computed(*node) ||
        !runs_on_cpu(*node))
      continue;
    if (is_row_by_row(*node, sum)) early[node] = node->src[at];
    if (at == 1 && node->op == GGML_OP_MUL_MAT && is_weight(*node->src[0]) &&
        Matmul::can_go_in_parts(*node) && Matmul::supports(*node) &&
        (product == nullptr || node->ne[0] > product->ne[0])) {
      product = node;
    }
  }
  if (product == nullptr) return std::nullopt;
  HeadStart start{{product}};
  for (ggml_tensor* node = product->src[1]; node != nullptr; node = early[node])
    start.path.insert(start.path.begin(), node);
  return start;
}

std::size_t HeadStart::floats(std::size_t part_rows) const {
  return ggml_nelements(path.back()) + (part_rows * path.front()->ne[0]);
}

void HeadStart::compute(std::span<const Kernel> kernels, std::size_t part_rows,
                        std::span<float> aside, const std::function<void(std::size_t)>& await,
                        const Member& member) const {
  ggml_tensor product = *path.back();
  product.data = aside.data();
  const auto rows = static_cast<std::size_t>(product.ne[1]);
  for (std::size_t done = 0; done < rows; done += part_rows) {
    const std::size_t count = std::min(part_rows, rows - done);
    if (member.leads()) await(done + count);
    ggml_tensor before{};
    for (std::size_t i = 0; i < path.size(); ++i) {
      ggml_tensor part = rows_of(i + 1 < path.size() ? *path[i] : product, done, count);
      if (i > 0 && i + 1 < path.size()) part.data = &aside[ggml_nelements(&product)];
      std::array<ggml_tensor, 2> operands{};
      for (std::size_t at = 0; at < operands.size(); ++at) {
        ggml_tensor*& operand = part.src[at];
        if (i > 0 && operand == path[i - 1]) {
          operand = &before;
        } else if (operand != nullptr && i + 1 < path.size() && !ggml_is_vector(operand)) {
          operand = &(operands[at] = rows_of(*operand, done, count));
        }
      }
      member.meet();
      kernels[i](part, member);
      before = part;
    }
  }
}

}  // namespace baton::kernels
