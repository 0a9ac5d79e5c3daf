#include "kernels/expert_sum.h"

#include <unordered_map>
#include <vector>

#include "kernels/row_ops.h"
#include "kernels/tensors.h"

namespace baton::kernels {
namespace {

using Nodes = std::span<ggml_tensor* const>;
/// For the memory of each tensor, how often it is an operand.
using Reads = std::unordered_map<const ggml_tensor*, std::int64_t>;

Reads count_reads(Nodes nodes) {
  Reads reads;
  for (const ggml_tensor* node : nodes) {
    for (const ggml_tensor* source : node->src) {
      if (source != nullptr && !is_view(*node)) ++reads[owner_of(source)];
    }
  }
  return reads;
}

bool is_plain(const ggml_tensor& node, ggml_op op) {
  return node.op == op && is_computed(node) && node.view_src == nullptr && runs_on_cpu(node) &&
         has_only_f32_rows(node) && ggml_is_contiguous(&node) && node.ne[3] == 1;
}

/// Its rows are by expert and token, and it multiplies each by one number.
bool is_weighing(const ggml_tensor& node) {
  return is_plain(node, GGML_OP_MUL) && node.ne[1] > 1 && node.src[1]->ne[0] == 1 &&
         node.src[1]->ne[1] == node.ne[1] && node.src[1]->ne[2] == node.ne[2];
}

bool shows_expert(const ggml_tensor& view, const ggml_tensor& weighed, std::size_t expert) {
  return view.view_src == &weighed && view.view_offs == expert * weighed.nb[1] &&
         view.ne[0] == weighed.ne[0] && view.ne[1] == weighed.ne[2] && ggml_is_matrix(&view) &&
         view.nb[1] == weighed.nb[2];
}

/// The nodes that add up the experts of `weighed`. None unless they come next, and only the last
/// one's result is needed.
std::vector<ggml_tensor*> find_additions(const ggml_tensor& weighed, Nodes later, Reads& reads) {
  std::vector<ggml_tensor*> additions;
  if (reads[&weighed] != weighed.ne[1]) return {};
  for (ggml_tensor* node : later) {
    if (is_view(*node)) continue;
    if (!is_plain(*node, GGML_OP_ADD)) break;
    const bool follows = additions.empty()
                             ? shows_expert(*node->src[0], weighed, 0)
                             : node->src[0] == additions.back() && reads[node->src[0]] == 1;
    if (!follows || !shows_expert(*node->src[1], weighed, additions.size() + 1)) break;
    additions.push_back(node);
    if (std::ssize(additions) + 1 == weighed.ne[1]) return additions;
  }
  return {};
}

void sum_experts(const ggml_tensor& weighed, const ggml_tensor& sum, const Member& member) {
  const auto experts = static_cast<std::size_t>(weighed.ne[1]);
  const std::size_t begin = member.share_begin(weighed.ne[2]);
  const std::size_t tokens = member.share_end(weighed.ne[2]) - begin;
  // ggml may have given their memory to the sum.
  std::vector<float> weights(tokens * experts);
  for (std::size_t i = 0; i < weights.size(); ++i)
    weights[i] = *row_of<const float>(*weighed.src[1], (begin * experts) + i);
  member.meet();
  const ggml_tensor& outputs = *weighed.src[0];
  for (std::size_t i = 0; i < tokens; ++i) {
    add_weighed_rows(row_at<const float>(outputs, 0, begin + i, 0), outputs.nb[1] / sizeof(float),
                     std::span(weights).subspan(i * experts, experts),
                     {row_of<float>(sum, begin + i), static_cast<std::size_t>(sum.ne[0])});
  }
}

}  // namespace

NodeKernels expert_sum_kernels(Nodes nodes) {
  NodeKernels kernels;
  Reads reads;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    ggml_tensor* const weighed = nodes[i];
    if (!is_weighing(*weighed)) continue;
    if (reads.empty()) reads = count_reads(nodes);
    const auto additions = find_additions(*weighed, nodes.subspan(i + 1), reads);
    if (additions.empty() || overlaps(*additions.back(), *weighed->src[0])) continue;
    kernels.emplace_back(weighed,
                         [sum = additions.back()](const ggml_tensor& node, const Member& member) {
                           sum_experts(node, *sum, member);
                         });
    for (ggml_tensor* addition : additions) kernels.emplace_back(addition, do_nothing);
  }
  return kernels;
}

}  // namespace baton::kernels
