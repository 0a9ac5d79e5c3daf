#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/event_count.h"
#include "head/step_queue.h"
#include "stage/executor.h"

namespace baton {

/// The thread that runs the head's own stage, and tasks between its steps. For any thread.
class HeadStage final : public ComputeThread {
 public:
  /// `on_step` gets each step back with its logits, in order. `changes` is notified of a failure.
  HeadStage(std::function<void(Step)> on_step, EventCount& changes)
      : on_step_(std::move(on_step)), changes_(changes), thread_([this] { run(); }) {}
  ~HeadStage() override { close(); }

  /// Begins an epoch. Tasks go on between epochs.
  void begin(std::unique_ptr<Stage> stage, LinkLimits link);
  /// Ends the epoch, once nobody brings steps any more. Waits for the step in hand, drops the
  /// others, and returns the stage unless that has failed.
  std::unique_ptr<Stage> end();
  /// Waits for the step or the task in hand, and starts no other.
  void close();
  /// Why the epoch cannot go on. Empty while it can.
  std::string failure();
  void fail(const std::exception& error);
  /// The stage's group has broken, so it runs no more steps in this epoch.
  bool has_lost_group() const { return has_lost_group_; }

  // See `StepQueue`.
  void expect(const Step& step, std::vector<KvLoad> loads, bool awaits_verdicts);
  void push(Step step);
  void conclude(std::span<const NeedlessRow> needless, std::int64_t steps);

  void post(Task task, bool is_urgent) override;
  std::int64_t steps_done() const override { return steps_.started(); }
  Predictor* predictor() const override {
    return stage_ && !has_lost_group_ ? stage_->predictor() : nullptr;
  }

 private:
  void run();
  void run_next_step(std::unique_lock<std::mutex>& lock);
  void run_now(const Task& task);

  const std::function<void(Step)> on_step_;
  EventCount& changes_;
  std::mutex mutex_;
  std::condition_variable changed_;
  /// Changed only on the stage's thread, and under the lock.
  std::unique_ptr<Stage> stage_;
  StepQueue steps_;
  std::deque<Task> urgent_tasks_;
  std::deque<Task> tasks_;
  std::string failure_;
  std::atomic<bool> has_lost_group_ = false;
  bool closed_ = false;
  std::jthread thread_;
};

}  // namespace baton
