#include "stage/groups/all_reduce.h"

#include <ggml-backend.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "kernels/halves.h"
#include "kernels/tensors.h"
#include "stage/tensor_roles.h"

namespace baton {
namespace {

/// A prompt's rows go in messages that stay in a core's cache.
constexpr std::size_t kMessageBytes = 64 << 10;

/// Whether the node's result is a partial sum too, given how many of its operands are.
bool stays_partial(const ggml_tensor& node, std::size_t partial_operands) {
  switch (node.op) {
    case GGML_OP_ADD:
    case GGML_OP_ADD_ID:
      return partial_operands == 2;
    case GGML_OP_MUL:
    case GGML_OP_CONT:
    case GGML_OP_GET_ROWS:
      return partial_operands == 1;
    case GGML_OP_SCALE:
      return kernels::parameter<float>(node, 1) == 0;
    default:
      return false;
  }
}

}  // namespace

std::vector<ggml_tensor*> find_sums(const Dataflow& flow, const Division& division) {
  enum class State { kWhole, kPartial, kReadAsPartial };
  const std::span<const Dataflow::Node> nodes = flow.nodes();
  std::vector<State> states(nodes.size(), State::kWhole);
  std::vector<ggml_tensor*> sums;
  const auto is_partial = [&](std::size_t node) { return states[node] != State::kWhole; };
  const auto is_partial_weight = [&](const ggml_tensor* source) {
    return source != nullptr && source->op == GGML_OP_NONE &&
           division.partial_weights.contains(original_name(*source));
  };
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const ggml_tensor& node = *nodes[i].tensor;
    if (!nodes[i].is_work || !is_computed(node)) continue;
    const std::size_t weights = std::ranges::count_if(node.src, is_partial_weight);
    const std::size_t operands = std::ranges::count_if(nodes[i].sources, is_partial);
    const bool is_linear = operands > 0 && stays_partial(node, operands + weights);
    for (const std::size_t source : nodes[i].sources) {
      if (!is_partial(source)) continue;
      ggml_tensor* const read = nodes[source].tensor;
      if (!is_linear && (states[source] == State::kReadAsPartial || !ggml_is_contiguous(read) ||
                         read->type != GGML_TYPE_F32)) {
        fail(ErrorKind::kBadModel, "the members cannot add up {}", read->name);
      }
      states[source] = is_linear ? State::kReadAsPartial : State::kWhole;
      if (!is_linear) sums.push_back(read);
    }
    if (is_linear || weights > 0) states[i] = State::kPartial;
  }
  return sums;
}

void AllReduce::prepare(const Dataflow& flow, std::span<ggml_tensor* const> nodes) {
  for (ggml_tensor* sum : find_sums(flow, division_)) sum->flags |= kSummed;
  ahead_.prepare(nodes);
}

Exchange::IdleWork AllReduce::read_ahead() {
  return [this] { return ahead_.read(); };
}

void AllReduce::attempt(const std::function<void()>& work) noexcept {
  if (exchange_ == nullptr || failure_) return;
  try {
    work();
  } catch (...) {
    failure_ = std::current_exception();
  }
}

/// Those of `values` that have not been sent yet.
void AllReduce::send_rows(std::span<const float> values, std::size_t width) {
  const std::size_t row_bytes = kernels::halved_bytes(width);
  std::string& own = rows_.at(division_.rank);
  values = values.subspan(std::min(values.size(), own.size() / row_bytes * width));
  while (!values.empty()) {
    const std::size_t start = own.size();
    own.resize(start +
               (std::min(values.size() / width, divide_up(kMessageBytes, row_bytes)) * row_bytes));
    for (std::size_t at = start; at < own.size(); at += row_bytes, values = values.subspan(width))
      kernels::halve_row(values.first(width), &own[at]);
    for (int rank = 0; rank < division_.members(); ++rank) {
      if (rank != division_.rank) exchange_->send(rank, std::string_view(own).substr(start));
    }
  }
}

/// Until `count` rows have been added up, each as soon as it has come from everyone.
void AllReduce::receive_rows(std::span<float> values, std::size_t width, std::size_t count,
                             const Exchange::IdleWork& idle) {
  const std::size_t row_bytes = kernels::halved_bytes(width);
  std::vector<const char*> parts(rows_.size());
  for (; added_ < count; ++added_) {
    for (int rank = 0; std::string& rows : rows_) {
      while (rows.size() < (added_ + 1) * row_bytes) rows += exchange_->receive(rank, idle);
      if (rows.size() > values.size() / width * row_bytes)
        throw GroupBroken("the members are out of step");
      parts[rank++] = &rows[added_ * row_bytes];
    }
    kernels::add_halved_rows(parts, values.subspan(added_ * width, width));
  }
}

void AllReduce::end_sum() {
  for (std::string& rows : rows_) rows.clear();
  added_ = 0;
}

void AllReduce::offer(const ggml_tensor& node, std::size_t rows) noexcept {
  const auto width = static_cast<std::size_t>(node.ne[0]);
  attempt([&] { send_rows({static_cast<const float*>(node.data), rows * width}, width); });
}

void AllReduce::add_up(ggml_tensor& node) noexcept {
  if (ggml_is_empty(&node)) return;
  attempt([&] {
    const auto width = static_cast<std::size_t>(node.ne[0]);
    std::span values(static_cast<float*>(node.data), ggml_nelements(&node));
    const bool is_in_ram = ggml_backend_buffer_is_host(node.buffer);
    if (!is_in_ram) {
      staged_.resize(values.size());
      values = staged_;
      ggml_backend_tensor_get(&node, values.data(), 0, values.size_bytes());
    }
    send_rows(values, width);
    ahead_.pass(node);
    receive_rows(values, width, values.size() / width, read_ahead());
    if (!is_in_ram) ggml_backend_tensor_set(&node, values.data(), 0, values.size_bytes());
  });
  end_sum();
}

void AllReduce::add_up_first(const ggml_tensor& node, std::size_t rows) noexcept {
  const auto all = static_cast<std::size_t>(ggml_nrows(&node));
  // The next two parts travel while this one is used. More would wait for room in the socket.
  offer(node, std::min(all, rows + (2 * (rows - added_))));
  attempt([&] {
    const auto width = static_cast<std::size_t>(node.ne[0]);
    receive_rows({static_cast<float*>(node.data), all * width}, width, rows, {});
  });
  if (rows == all) end_sum();
}

void AllReduce::conclude() {
  ahead_.rewind();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace baton
