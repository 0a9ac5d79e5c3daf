#include "stage/cuts/boundary.h"

#include <ggml-backend.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "llama/internals.h"
#include "llama/versions.h"
#include "model/model_file.h"
#include "stage/cuts/dataflow.h"
#include "stage/groups/all_reduce.h"
#include "stage/tensor_roles.h"

namespace baton {
namespace {

void expect_of_graph(bool holds, const Cut& cut) {
  if (holds) return;
  fail(ErrorKind::kInternal, "the graph does not have the planned cut before layer {}", cut.layer);
}

std::size_t words_in(const ggml_tensor& tensor) {
  return divide_up(ggml_nbytes(&tensor), sizeof(float));
}

/// Calls `copy(place in the tensor, place in the step)` for each run of `part.inner` words.
void for_each_run(const Cut::Part& part, std::span<const std::int32_t> row_numbers,
                  std::size_t row_width, const auto& copy) {
  std::size_t in_tensor = 0;
  for (std::size_t in_row = 0; std::cmp_less(in_row, part.width()); in_row += part.inner) {
    for (const std::int32_t row : row_numbers) {
      copy(in_tensor, (static_cast<std::size_t>(row) * row_width) + in_row);
      in_tensor += part.inner;
    }
  }
}

}  // namespace

Boundary::Boundary(Cut entry, std::optional<Cut> exit, int last_state_width, AllReduce* sums)
    : entry_(std::move(entry)),
      exit_(std::move(exit)),
      last_state_width_(last_state_width),
      sums_(sums) {}

/// An image's graph may differ from those with which the cuts were planned, but on every stage
/// alike.
bool Boundary::is_by_row(const Cut& cut) const {
  return cut.layer == 0 || (!cut.in_lockstep && !is_media_);
}

void Boundary::begin(const Step& step, std::size_t skipped, bool is_warm_up) {
  input_ = std::span(step.values).subspan(skipped);
  rows_ = step.rows.size();
  rows_done_ = 0;
  is_media_ = step.media.has_value();
  is_warm_up_ = is_warm_up;
  output_.assign(exit_ && is_by_row(*exit_) ? rows_ * exit_->width() : 0, 0);
  last_states_.resize(rows_ * last_state_width_);
}

std::vector<Boundary::Port> Boundary::ports_at(const Dataflow& flow, std::size_t place,
                                               const Cut& cut) const {
  std::vector<Port> ports;
  std::size_t offset = 0;
  for (ggml_tensor* tensor : flow.live_at(place)) {
    expect_of_graph(ggml_is_contiguous(tensor), cut);
    Port& port = ports.emplace_back(Port{tensor});
    if (!is_by_row(cut)) continue;
    auto part = cut.parts.begin() + std::min(ports.size() - 1, cut.parts.size());
    if (cut.layer == 0) {
      // An image has no rows of the first table, which holds the embeddings.
      offset = 0;
      for (part = cut.parts.begin() + (is_media_ && !cut.parts.empty() ? 1 : 0);
           part != cut.parts.end() && part->table != original_name(*tensor->src[0]); ++part)
        offset += part->width();
    }
    expect_of_graph(part != cut.parts.end(), cut);
    port = {tensor, *part, std::exchange(offset, offset + part->width())};
  }
  expect_of_graph(cut.layer == 0 || !is_by_row(cut) || ports.size() == cut.parts.size(), cut);
  return ports;
}

void Boundary::prepare(ggml_cgraph& graph) {
  const Dataflow flow(graph);
  const std::optional<std::size_t> from = flow.place_before(entry_.layer);
  const std::optional<std::size_t> to =
      exit_ ? flow.place_before(exit_->layer) : flow.nodes().size();
  if (!from || flow.tokens() == nullptr) return expect_of_graph(false, entry_);
  if (!to) return expect_of_graph(false, exit_.value_or(entry_));
  tokens_ = flow.tokens();
  entries_ = ports_at(flow, *from, entry_);
  exits_ = exit_ ? ports_at(flow, *to, *exit_) : std::vector<Port>();
  for (ggml_tensor* given :
       flow.confine(*from, *to, {entry_.layer, exit_ ? exit_->layer : kMaxLayers}))
    given->flags |= kGiven;
  if (sums_ != nullptr) sums_->prepare(flow, nodes_of(graph));
  // What only passes through this stage does not go into the graph at all.
  for (const Port& port : exits_) {
    if (std::ranges::count(entries_, port.tensor, &Port::tensor) == 0) port.tensor->flags |= kTaken;
  }
  if (last_state_width_ > 0) {
    last_state_ = {last_state_node(graph), {last_state_width_}};
    if (last_state_.tensor == nullptr) fail(ErrorKind::kInternal, "the graph has no last state");
    last_state_.tensor->flags |= kTaken;
  }

  const std::span<ggml_tensor* const> nodes = nodes_of(graph);
  first_node_ = last_node_ = nodes.front();
  for (ggml_tensor* node : nodes) {
    node->flags |= kPrepared;
    const bool is_work = is_computed(*node) && !is_view(*node);
    if (is_work || (node->flags & (kGiven | kTaken)) != 0) last_node_ = node;
  }
  staged_.clear();
}

bool Boundary::wants(ggml_tensor& node) {
  if ((node.flags & kPrepared) == 0) {
    ggml_cgraph* const graph = graph_of(node);
    if (graph == nullptr) return false;
    prepare(*graph);
  }
  if (&node == first_node_) start_micro_batch();
  return (node.flags & (kGiven | kTaken | kSummed)) != 0 || (exit_ && &node == last_node_);
}

void Boundary::start_micro_batch() {
  row_numbers_.resize(static_cast<std::size_t>(ggml_nelements(tokens_)));
  if (is_media_) {
    std::iota(row_numbers_.begin(), row_numbers_.end(), static_cast<std::int32_t>(rows_done_));
  } else {
    ggml_backend_tensor_get(tokens_, row_numbers_.data(), 0, ggml_nbytes(tokens_));
  }
  rows_done_ += row_numbers_.size();
  for (const Port& port : entries_) unpack(port);
  // The callback never sees an input.
  for (const std::vector<Port>* ports : {&entries_, &exits_}) {
    for (const Port& port : *ports) {
      if (is_input(*port.tensor)) transfer(*port.tensor);
    }
  }
}

void Boundary::unpack(const Port& port) {
  std::vector<float>& staged = staged_[port.tensor];
  const std::size_t words = words_in(*port.tensor);
  if (is_warm_up_) return staged.assign(words, port.tensor->type == GGML_TYPE_F32 ? 1.0F : 0.0F);
  if (!is_by_row(entry_)) {
    if (input_.size() < words) fail(ErrorKind::kInvalidArgument, "a step has too few values");
    staged.assign(input_.begin(), input_.begin() + static_cast<std::ptrdiff_t>(words));
    input_ = input_.subspan(words);
    return;
  }
  // Some models look one row up for a whole image.
  const std::size_t rows =
      is_media_ && std::cmp_equal(words, port.part.width()) ? 1 : row_numbers_.size();
  expect_of_graph(words == rows * port.part.width(), entry_);
  staged.resize(words);
  for_each_run(port.part, std::span(row_numbers_).first(rows), input_.size() / rows_,
               [&](std::size_t in_tensor, std::size_t in_step) {
                 std::copy_n(&input_[port.offset + in_step], port.part.inner, &staged[in_tensor]);
               });
}

void Boundary::pack(const Port& port, std::span<float> rows) const {
  const std::vector<float>& staged = staged_.at(port.tensor);
  expect_of_graph(staged.size() == row_numbers_.size() * port.part.width(), exit_.value_or(entry_));
  for_each_run(port.part, row_numbers_, rows.size() / rows_,
               [&](std::size_t in_tensor, std::size_t in_step) {
                 std::copy_n(&staged[in_tensor], port.part.inner, &rows[port.offset + in_step]);
               });
}

void Boundary::transfer(ggml_tensor& tensor) {
  if ((tensor.flags & kGiven) != 0) {
    ggml_backend_tensor_set(&tensor, staged_.at(&tensor).data(), 0, ggml_nbytes(&tensor));
  } else if ((tensor.flags & kTaken) != 0) {
    std::vector<float>& staged = staged_[&tensor];
    staged.resize(words_in(tensor));
    ggml_backend_tensor_get(&tensor, staged.data(), 0, ggml_nbytes(&tensor));
  }
}

bool Boundary::visit(ggml_tensor& node) {
  if ((node.flags & kSummed) != 0) sums_->add_up(node);
  transfer(node);
  if (&node == last_state_.tensor) pack(last_state_, last_states_);
  if (!exit_ || &node != last_node_) return true;
  for (const Port& port : exits_) {
    if (is_by_row(*exit_)) {
      pack(port, output_);
    } else {
      std::ranges::copy(staged_.at(port.tensor), std::back_inserter(output_));
    }
  }
  return false;
}

std::vector<float> Boundary::finish() {
  if (rows_done_ != rows_)
    fail(ErrorKind::kInternal, "the graph did not pass all of a step's rows through its cuts");
  if (!is_by_row(entry_) && !input_.empty() && !is_warm_up_)
    fail(ErrorKind::kInvalidArgument, "a step has too many values");
  return std::move(output_);
}

}  // namespace baton
