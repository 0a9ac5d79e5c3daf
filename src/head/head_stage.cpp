#include "head/head_stage.h"

#include <algorithm>
#include <future>
#include <utility>

namespace baton {
namespace {

template <typename Item>
Item take_front(std::deque<Item>& items) {
  Item item = std::move(items.front());
  items.pop_front();
  return item;
}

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

HeadStage::HeadStage(const ModelFile& model, Listener listener)
    : input_(model), listener_(std::move(listener)), thread_([this] { run(); }) {}

void HeadStage::do_now(const Task& chore) {
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> is_done = done->get_future();
  post(
      [this, &chore, done] {
        const std::scoped_lock lock(mutex_);
        chore();
        done->set_value();
      },
      true);
  is_done.wait();
}

void HeadStage::begin(std::unique_ptr<Stage> stage, LinkLimits link) {
  do_now([&] {
    stage_ = std::move(stage);
    link_ = SlowLink(link);
  });
}

std::unique_ptr<Stage> HeadStage::end() {
  std::unique_ptr<Stage> stage;
  do_now([&] {
    stage = std::move(stage_);
    expected_.clear();
    steps_.clear();
    started_ = acknowledged_ = 0;
  });
  return stage;
}

void HeadStage::expect(const Step& step, bool awaits_verdicts) {
  const std::scoped_lock lock(mutex_);
  // The prediction layer works from the step that has just ended, before another changes it.
  expected_.push_back({step.tokens, awaits_verdicts || predictor() != nullptr,
                       std::vector<bool>(step.rows.size())});
}

void HeadStage::push(Step step) {
  {
    const std::scoped_lock lock(mutex_);
    step.arrived = link_.arrival(step);
    steps_.push_back(std::move(step));
  }
  changed_.notify_one();
}

void HeadStage::skip(std::span<const NeedlessRow> rows) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [step, row] : rows) {
    if (step >= started_) expected_.at(step - started_).skipped.at(row) = true;
  }
}

void HeadStage::acknowledge(std::int64_t steps) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(acknowledged_, steps) != steps && !steps_.empty()) changed_.notify_one();
}

void HeadStage::post(Task chore, bool is_urgent) {
  {
    const std::scoped_lock lock(mutex_);
    (is_urgent ? urgent_chores_ : chores_).push_back(std::move(chore));
  }
  changed_.notify_one();
}

void HeadStage::close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  changed_.notify_one();
  thread_ = {};
}

void HeadStage::run() {
  std::unique_lock lock(mutex_);
  while (!closed_) {
    const bool is_waiting = stage_ && !steps_.empty();
    const bool has_step = is_waiting && steps_.front().arrived <= Clock::now();
    if (!urgent_chores_.empty() || (!has_step && !chores_.empty())) {
      const Task chore = take_front(urgent_chores_.empty() ? chores_ : urgent_chores_);
      lock.unlock();
      chore();
      lock.lock();
    } else if (has_step && (!expected_.front().awaits_verdicts || acknowledged_ == started_)) {
      run_next_step(lock);
    } else if (has_step || !is_waiting) {
      changed_.wait(lock);
    } else {
      changed_.wait_until(lock, Clock::time_point(steps_.front().arrived));
    }
  }
}

void HeadStage::run_next_step(std::unique_lock<std::mutex>& lock) {
  Step step = take_front(steps_);
  Expected expected = take_front(expected_);
  ++started_;
  lock.unlock();
  try {
    compute(step, expected);
    listener_.on_step(std::move(step));
    lock.lock();
  } catch (const std::exception& error) {
    listener_.on_failure(error);
    lock.lock();
    stage_.reset();
  }
}

void HeadStage::compute(Step& step, Expected& expected) {
  step.tokens = std::move(expected.tokens);
  const std::optional<Cut>& entry = stage_->cuts().entry;
  if (entry && entry->layer == 0) input_.look_up(step);
  if (std::ranges::count(expected.skipped, true) == 0 || (entry && entry->in_lockstep)) {
    stage_->run(step);
    return;
  }
  std::vector<Row> rows = step.rows;
  keep_rows(step.rows, expected.skipped);
  keep_rows(step.tokens, expected.skipped);
  keep_rows(step.values, expected.skipped);
  stage_->run(step);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i].sampled &= !expected.skipped[i];
  step.rows = std::move(rows);
  step.is_partial = true;
}

}  // namespace baton
