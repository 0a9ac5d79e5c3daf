#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "cluster/slow_link.h"
#include "model/model_file.h"
#include "stage/stage.h"

namespace baton {

/// The head's own stage, and all else that computes on the head. They share one thread, so they
/// never fight for its cores. Any thread may call the methods, unless they say otherwise.
///
/// Being next to the generation loop, this stage can leave out rows that have become needless.
class HeadStage {
 public:
  using Chore = std::function<void()>;

  /// `model` must outlive it.
  HeadStage(const ModelFile& model, std::unique_ptr<Stage> stage, LinkLimits link);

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
  void add_chore(Chore chore, bool is_urgent = false);
  /// For chores only.
  std::int64_t steps_done() const { return started_; }
  /// Null unless the model's prediction layer is in use. Only chores may use it.
  Predictor* predictor() const { return stage_->predictor(); }

  /// Computes until `close`, and hands over each step with its logits.
  void run(const std::function<void(Step)>& on_step);
  void close();

 private:
  struct Expected {
    std::vector<Token> tokens;
    bool awaits_verdicts = false;
    std::vector<bool> skipped;
  };

  void compute(Step& step, Expected& expected);

  const ModelFile& model_;
  const std::unique_ptr<Stage> stage_;
  SlowLink link_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Expected> expected_;
  std::deque<Step> steps_;
  std::deque<Chore> urgent_chores_;
  std::deque<Chore> chores_;
  std::int64_t started_ = 0;
  std::int64_t acknowledged_ = 0;
  bool closed_ = false;
};

}  // namespace baton
