#include "stage/boundary.h"

#include <ggml-backend.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "model/model_file.h"

namespace baton {

Boundary::Boundary(const Seams& seams, const std::optional<NodeMark>& last_state)
    : entry_{seams.entry.value_or(NodeMark::lookup())}, rescales_(seams.rescales) {
  if (seams.exit) exit_ = Watch{*seams.exit};
  if (last_state) last_state_ = Watch{*last_state};
}

bool Boundary::enters_at_lookup() const {
  return entry_.mark.op == GGML_OP_GET_ROWS && entry_.mark.anchor == kEmbeddingTensor &&
         entry_.mark.ordinal == 0;
}

void Boundary::begin(std::span<float> values, std::size_t rows, bool is_media) {
  values_ = values;
  rows_ = rows;
  is_media_ = is_media;
  if (is_media) {
    row_numbers_.resize(rows);
    std::iota(row_numbers_.begin(), row_numbers_.end(), 0);
  }
  if (last_state_) last_states_.resize(values.size());
  entry_.rows_moved = is_media && enters_at_lookup() ? rows : 0;
  if (exit_) exit_->rows_moved = 0;
}

bool Boundary::watch(Watch& watched, const ggml_tensor& node) {
  if (is_embedding_lookup(node)) {
    watched.matches = 0;
    watched.node = nullptr;
    watched.is_past_anchor = false;
  }
  watched.is_past_anchor = watched.is_past_anchor || watched.mark.is_anchor(node);
  if (!watched.is_past_anchor) return false;
  if (!watched.mark.matches(node) || watched.matches++ != watched.mark.ordinal) return false;
  watched.node = &node;
  return true;
}

bool Boundary::wants(ggml_tensor& node) {
  for (const Rescale& rescale : rescales_) {
    if (node.op == GGML_OP_SCALE && std::bit_cast<float>(node.op_params[0]) == rescale.from)
      node.op_params[0] = std::bit_cast<std::int32_t>(rescale.to);
  }
  if (is_embedding_lookup(node) && !is_media_) {
    const ggml_tensor* const ids = node.src[1];
    row_numbers_.resize(static_cast<std::size_t>(ggml_nelements(ids)));
    ggml_backend_tensor_get(ids, row_numbers_.data(), 0, ggml_nbytes(ids));
  }
  const bool is_entry = watch(entry_, node) && !(is_media_ && enters_at_lookup());
  const bool is_last_state = last_state_ && watch(*last_state_, node);
  return (exit_ && watch(*exit_, node)) || is_entry || is_last_state;
}

std::span<float> Boundary::row(std::span<float> rows, std::size_t index) const {
  const std::size_t width = rows.size() / rows_;
  return rows.subspan(static_cast<std::size_t>(row_numbers_[index]) * width, width);
}

bool Boundary::visit(ggml_tensor& node) {
  const auto width = static_cast<std::size_t>(node.ne[0]);
  if (node.type != GGML_TYPE_F32 || !ggml_is_contiguous(&node) || width * rows_ != values_.size() ||
      std::cmp_not_equal(ggml_nrows(&node), row_numbers_.size())) {
    fail(ErrorKind::kInternal, "the tensor {} at a cut is not one hidden state a row", node.name);
  }
  // One copy for the whole micro-batch, since the tensor may be on a GPU.
  staging_.resize(width * row_numbers_.size());
  if (&node == entry_.node) {
    for (std::size_t i = 0; i < row_numbers_.size(); ++i) {
      std::ranges::copy(row(values_, i), &staging_[i * width]);
    }
    ggml_backend_tensor_set(&node, staging_.data(), 0, ggml_nbytes(&node));
    entry_.rows_moved += row_numbers_.size();
    return true;
  }
  ggml_backend_tensor_get(&node, staging_.data(), 0, ggml_nbytes(&node));
  for (std::size_t i = 0; i < row_numbers_.size(); ++i) {
    std::copy_n(&staging_[i * width], width, row(last_state_ ? last_states_ : values_, i).begin());
  }
  if (exit_) exit_->rows_moved += row_numbers_.size();
  return !exit_;
}

void Boundary::check_complete() const {
  if (entry_.rows_moved != rows_ || (exit_ && exit_->rows_moved != rows_)) {
    fail(ErrorKind::kInternal, "the graph did not pass all of a step's rows through its cuts");
  }
}

}  // namespace baton
