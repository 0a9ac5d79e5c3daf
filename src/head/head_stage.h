#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "model/model_file.h"
#include "rpc/slow_link.h"
#include "stage/input_rows.h"
#include "stage/stage.h"

namespace baton {

/// The head's own stage, and all else that computes on the head. They share one thread, so they
/// never fight for its cores. Any thread may call the methods, unless they say otherwise.
///
/// Being next to the generation loop, this stage can leave out rows that have become needless.
class HeadStage {
 public:
  using Task = std::function<void()>;

  /// Called on the stage's thread.
  struct Listener {
    /// Gets each step back with its logits, in order.
    std::function<void(Step)> on_step;
    /// A step has failed. The stage is gone, and no more steps are computed.
    std::function<void(const std::exception&)> on_failure;
  };

  /// `model` must outlive it.
  HeadStage(const ModelFile& model, Listener listener);
  ~HeadStage() { close(); }

  /// Begins an epoch, whose steps are numbered from 0. Chores go on between epochs.
  void begin(std::unique_ptr<Stage> stage, LinkLimits link);
  /// Ends it, when nobody brings steps any more. It waits for the step in hand, drops the others,
  /// and returns the stage unless that has failed.
  std::unique_ptr<Stage> end();
  /// Waits for the step or the chore in hand, and starts no other.
  void close();

  /// Call for each step as it enters the ring. If `awaits_verdicts`, it is not started until the
  /// steps before it are acknowledged.
  void expect(const Step& step, bool awaits_verdicts);
  /// The next expected step has come. For one thread.
  void push(Step step);
  /// Leaves the rows out of the steps that have not started. A sequence can have no gap, so its
  /// rows must come in one call.
  void skip(std::span<const NeedlessRow> rows);
  /// The loop has drawn its conclusions from this many steps.
  void acknowledge(std::int64_t steps);

  /// Runs `chore` when no step is waiting or, if it is urgent, before the next. It must not throw.
  void post(Task chore, bool is_urgent = false);
  /// For chores only.
  std::int64_t steps_done() const { return started_; }
  /// Null unless the model's prediction layer is in use. Only chores may use it.
  Predictor* predictor() const { return stage_ ? stage_->predictor() : nullptr; }

 private:
  struct Expected {
    std::vector<Token> tokens;
    bool awaits_verdicts = false;
    std::vector<bool> skipped;
  };

  void run();
  void run_next_step(std::unique_lock<std::mutex>& lock);
  void compute(Step& step, Expected& expected);
  void do_now(const Task& chore);

  const InputRows input_;
  const Listener listener_;
  /// Changed only on the stage's thread, and under the lock.
  std::unique_ptr<Stage> stage_;
  SlowLink link_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Expected> expected_;
  std::deque<Step> steps_;
  std::deque<Task> urgent_chores_;
  std::deque<Task> chores_;
  std::int64_t started_ = 0;
  std::int64_t acknowledged_ = 0;
  bool closed_ = false;
  std::jthread thread_;
};

}  // namespace baton
