#include "head/step_queue.h"

#include <algorithm>

namespace baton {

namespace {

/// Keeps the parts of `items`, one for each row, that are not skipped.
template <typename Item>
void keep_rows(std::vector<Item>& items, const std::vector<bool>& skipped) {
  const std::size_t width = items.size() / skipped.size();
  std::vector<Item> kept;
  for (std::size_t row = 0; row < skipped.size(); ++row) {
    const auto part = std::span(items).subspan(row * width, width);
    if (!skipped[row]) kept.insert(kept.end(), part.begin(), part.end());
  }
  items = std::move(kept);
}

}  // namespace

void StepQueue::Entry::run_on(Stage& stage) {
  const std::optional<Cut>& entry = stage.cuts().entry;
  if (std::ranges::count(skipped, true) == 0 || (entry && entry->in_lockstep))
    return stage.run(step);
  std::vector<Row> rows = step.rows;
  keep_rows(step.rows, skipped);
  keep_rows(step.tokens, skipped);
  keep_rows(step.values, skipped);
  stage.run(step);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i].sampled &= !skipped[i];
  step.rows = std::move(rows);
  step.is_partial = true;
}

void StepQueue::expect(const Step& step, std::vector<KvLoad> loads, bool awaits_verdicts) {
  expected_.push_back(
      {step.tokens, std::move(loads), awaits_verdicts, std::vector<bool>(step.rows.size())});
}

void StepQueue::push(Step step) {
  step.arrived = link_.arrival(step);
  arrived_.push_back(std::move(step));
}

bool StepQueue::conclude(std::span<const NeedlessRow> needless, std::int64_t steps) {
  for (const auto& [step, row] : needless) {
    if (step >= started_) expected_.at(step - started_).skipped.at(row) = true;
  }
  const bool was_held = is_held();
  concluded_ = steps;
  return was_held && !is_held();
}

std::optional<Clock::time_point> StepQueue::next_arrival() const {
  return arrived_.empty() ? std::nullopt : std::optional(arrived_.front().arrived);
}

StepQueue::Entry StepQueue::pop() {
  Entry entry{std::move(arrived_.front()), std::move(expected_.front().skipped)};
  entry.step.tokens = std::move(expected_.front().tokens);
  entry.step.loads = std::move(expected_.front().loads);
  arrived_.pop_front();
  expected_.pop_front();
  ++started_;
  return entry;
}

}  // namespace baton
