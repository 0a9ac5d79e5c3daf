#include "head/head_stage.h"

#include <future>
#include <utility>

namespace baton {

/// Runs `task` on the stage's thread, under the lock, and waits for it.
void HeadStage::run_now(const Task& task) {
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> is_done = done->get_future();
  const auto locked = [this, &task, done] {
    const std::scoped_lock lock(mutex_);
    task();
    done->set_value();
  };
  post(locked, true);
  is_done.wait();
}

void HeadStage::begin(std::unique_ptr<Stage> stage, LinkLimits link) {
  run_now([&] {
    stage_ = std::move(stage);
    steps_ = StepQueue(link);
  });
}

std::unique_ptr<Stage> HeadStage::end() {
  std::unique_ptr<Stage> stage;
  run_now([&] {
    stage = std::move(stage_);
    steps_ = StepQueue();
    failure_.clear();
    has_lost_group_ = false;
  });
  return stage;
}

void HeadStage::close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  changed_.notify_one();
  thread_ = {};
}

std::string HeadStage::failure() {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void HeadStage::fail(const std::exception& error) {
  const std::scoped_lock lock(mutex_);
  failure_ = std::string("the head's stage failed: ") + error.what();
  changes_.notify();
}

void HeadStage::expect(const Step& step, std::vector<KvLoad> loads, bool awaits_verdicts) {
  const std::scoped_lock lock(mutex_);
  // The prediction layer works from the step that has just ended, before another changes it.
  steps_.expect(step, std::move(loads), awaits_verdicts || predictor() != nullptr);
}

void HeadStage::push(Step step) {
  {
    const std::scoped_lock lock(mutex_);
    steps_.push(std::move(step));
  }
  changed_.notify_one();
}

void HeadStage::conclude(std::span<const NeedlessRow> needless, std::int64_t steps) {
  const std::scoped_lock lock(mutex_);
  if (steps_.conclude(needless, steps)) changed_.notify_one();
}

void HeadStage::post(Task task, bool is_urgent) {
  {
    const std::scoped_lock lock(mutex_);
    (is_urgent ? urgent_tasks_ : tasks_).push_back(std::move(task));
  }
  changed_.notify_one();
}

void HeadStage::run() {
  std::unique_lock lock(mutex_);
  while (!closed_) {
    const std::optional<Clock::time_point> arrival =
        stage_ && !has_lost_group_ ? steps_.next_arrival() : std::nullopt;
    const bool has_step = arrival && *arrival <= Clock::now();
    if (!urgent_tasks_.empty() || (!has_step && !tasks_.empty())) {
      std::deque<Task>& queue = urgent_tasks_.empty() ? tasks_ : urgent_tasks_;
      const Task task = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      task();
      lock.lock();
    } else if (has_step && !steps_.is_held()) {
      run_next_step(lock);
    } else if (arrival && !has_step) {
      changed_.wait_until(lock, *arrival);
    } else {
      changed_.wait(lock);
    }
  }
}

void HeadStage::run_next_step(std::unique_lock<std::mutex>& lock) {
  StepQueue::Entry next = steps_.pop();
  lock.unlock();
  try {
    next.run_on(*stage_);
    on_step_(std::move(next.step));
    lock.lock();
  } catch (const GroupBroken&) {
    has_lost_group_ = true;
    changes_.notify();
    lock.lock();
  } catch (const std::exception& error) {
    fail(error);
    lock.lock();
    stage_.reset();
  }
}

}  // namespace baton
