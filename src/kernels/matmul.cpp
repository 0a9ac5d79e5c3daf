#include "kernels/matmul.h"

#include <algorithm>
#include <cstring>

#include "base/types.h"
#include "kernels/code_books.h"
#include "kernels/panels.h"
#include "kernels/tensors.h"

namespace baton::kernels {
namespace {

/// The inputs of one task should stay in a core's own cache while the weights stream past.
constexpr std::size_t kInputBytesPerTask = std::size_t{384} * 1024;
/// But each task looks its weights up in their code book again, which takes this many to repay.
constexpr std::size_t kColumnsPerLookUp = 256;
/// Multiples of every target's register tiles.
constexpr std::size_t kTaskRows = 2 * kPanelRows;
constexpr std::size_t kTaskColumns = 12;

std::size_t blocks_per_input(const ggml_tensor& node) {
  return static_cast<std::size_t>(node.src[1]->ne[0]) / InputBlock::kValues;
}

}  // namespace

bool Matmul::supports(const ggml_tensor& node) {
  const ggml_tensor& weights = *node.src[0];
  const ggml_tensor& inputs = *node.src[1];
  // ggml's own product is faster than dequantizing each row.
  if (ggml_is_quantized(weights.type) && !has_panel_layout(weights.type)) return false;
  return has_float_rows(weights) && inputs.type == GGML_TYPE_F32 && has_float_rows(inputs) &&
         node.type == GGML_TYPE_F32 && ggml_is_contiguous(&node);
}

void Matmul::reserve(const ggml_tensor& node) {
  const std::size_t blocks = ggml_nrows(node.src[1]) * blocks_per_input(node);
  if (rounded_.size() < blocks) rounded_.resize(blocks);
}

Column Matmul::column(const ggml_tensor& node, std::size_t input, std::size_t output, bool packed) {
  return {row_of<const float>(*node.src[1], input),
          packed ? &rounded_[input * blocks_per_input(node)] : nullptr,
          row_of<float>(node, output)};
}

void Matmul::gather_columns(const ggml_tensor& node, bool packed) {
  const ggml_tensor& weights = *node.src[0];
  const ggml_tensor& inputs = *node.src[1];
  const ggml_tensor* const experts = node.src[2];
  const auto matrices = static_cast<std::size_t>(weights.ne[2] * weights.ne[3]);
  if (columns_.size() < matrices) columns_.resize(matrices);
  for (std::size_t matrix = 0; matrix < matrices; ++matrix) columns_[matrix].clear();

  std::size_t output = 0;
  for (std::int64_t i3 = 0; i3 < node.ne[3]; ++i3) {
    for (std::int64_t i2 = 0; i2 < node.ne[2]; ++i2) {
      for (std::int64_t i1 = 0; i1 < node.ne[1]; ++i1, ++output) {
        if (experts == nullptr) {
          const std::int64_t matrix = (i3 / (node.ne[3] / weights.ne[3]) * weights.ne[2]) +
                                      (i2 / (node.ne[2] / weights.ne[2]));
          columns_[matrix].push_back(column(node, output, output, packed));
          continue;
        }
        // Here i2 is a token, and i1 one of its experts, which may all share one input.
        const std::int32_t expert = row_of<const std::int32_t>(*experts, i2)[i1];
        GGML_ASSERT(expert >= 0 && expert < weights.ne[2]);
        const std::size_t input = (i2 * inputs.ne[1]) + (i1 % inputs.ne[1]);
        columns_[expert].push_back(column(node, input, output, packed));
      }
    }
  }
}

void Matmul::plan_tasks(const ggml_tensor& weights, bool packed, int threads) {
  const auto matrices = static_cast<std::size_t>(weights.ne[2] * weights.ne[3]);
  const auto length = static_cast<std::size_t>(weights.ne[0]);
  const auto height = static_cast<std::size_t>(weights.ne[1]);
  const std::size_t in_panels = packed ? rows_in_panels(height) : 0;
  const std::size_t input_bytes =
      packed ? length / InputBlock::kValues * sizeof(InputBlock) : length * sizeof(float);
  const std::size_t fewest = code_book(weights.type) != nullptr ? kColumnsPerLookUp : 1;
  const std::size_t widest =
      round_up(std::max((kInputBytesPerTask / input_bytes) + 1, fewest), kTaskColumns);

  std::size_t work_left = 0;
  for (std::size_t matrix = 0; matrix < matrices; ++matrix) {
    work_left += columns_[matrix].size() * height;
  }
  tasks_.clear();
  for (std::size_t matrix = 0; matrix < matrices; ++matrix) {
    Rows rows{weights.type, row_of<const std::uint8_t>(weights, matrix * height), weights.nb[1],
              length};
    for (std::span<const Column> rest = columns_[matrix]; !rest.empty();) {
      const std::span<const Column> columns = rest.first(std::min(rest.size(), widest));
      rest = rest.subspan(columns.size());
      for (rows.begin = 0; rows.begin < height; rows.begin = rows.end) {
        // Tasks shrink towards the end: long ones stream well, and short ones even out the finish.
        const std::size_t share =
            work_left / columns.size() / (2 * static_cast<std::size_t>(threads));
        const bool panels = rows.begin < in_panels;
        rows.end = std::min(rows.begin + std::max(kTaskRows, round_up(share, kTaskRows)),
                            panels ? in_panels : height);
        tasks_.push_back({rows, panels, columns});
        work_left -= (rows.end - rows.begin) * columns.size();
      }
    }
  }
}

void Matmul::compute(const ggml_tensor& node, bool packed, const Member& member) {
  if (ggml_is_empty(&node)) return;
  const ggml_tensor& weights = *node.src[0];
  const ggml_tensor& inputs = *node.src[1];
  const bool may_use_gpu = gpu_ && node.src[2] != nullptr;
  if (member.leads()) {
    gather_columns(node, packed);
    is_on_gpu_ = may_use_gpu && gpu_->begin(node, columns_);
    plan_tasks(weights, packed, member.count);
  }
  if (packed) {
    const auto count = static_cast<std::size_t>(ggml_nrows(&inputs));
    for (std::size_t i = member.share_begin(count); i < member.share_end(count); ++i) {
      round_input(weights.type,
                  {row_of<const float>(inputs, i), static_cast<std::size_t>(inputs.ne[0])},
                  &rounded_[i * blocks_per_input(node)]);
    }
  }
  member.meet();
  if (!is_on_gpu_ || !gpu_->compute(weights, packed, member)) {
    for (std::size_t i = member.claim(); i < tasks_.size(); i = member.claim()) {
      const Task& task = tasks_[i];
      (task.in_panels ? multiply_panels : multiply_rows)(task.rows, task.columns);
    }
  }
  if (may_use_gpu && member.leads()) gpu_->end();
}

bool Matmul::can_go_in_parts(const ggml_tensor& node) {
  return node.op == GGML_OP_MUL_MAT && ggml_is_matrix(node.src[0]) &&
         ggml_is_contiguous(node.src[1]);
}

std::size_t Matmul::part_rows(const ggml_tensor& node) {
  return kTaskColumns * (code_book(node.src[0]->type) != nullptr ? 10 : 4);
}

void Matmul::compute_in_parts(const ggml_tensor& node, bool packed, const Member& member,
                              const std::function<void(std::size_t)>& on_done) {
  const std::size_t step = part_rows(node);
  const auto count = static_cast<std::size_t>(ggml_nrows(&node));
  for (std::size_t done = 0; done < count; done += step) {
    if (done > 0) member.meet();
    if (done > 0 && member.leads()) on_done(done);
    ggml_tensor inputs = rows_of(*node.src[1], done, std::min(step, count - done));
    ggml_tensor product = rows_of(node, done, inputs.ne[1]);
    product.src[1] = &inputs;
    compute(product, packed, member);
  }
}

}  // namespace baton::kernels
