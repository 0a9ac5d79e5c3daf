#pragma once

#include <deque>
#include <span>

#include "rpc/slow_link.h"
#include "stage/stage.h"

namespace baton {

/// One epoch's steps from their submission until the head's stage starts them. Being next to the
/// generation loop, that stage can leave out rows that have become needless. Not thread-safe.
class StepQueue {
 public:
  struct Entry {
    Step step;
    std::vector<bool> skipped;

    /// Computes the rows that are not skipped, and marks the others as not sampled.
    void run_on(Stage& stage);
  };

  explicit StepQueue(LinkLimits link = {}) : link_(link) {}

  /// Call for each step as it is submitted, with the loads for the head's own layers. For
  /// `awaits_verdicts`, see `Epoch::submit`.
  void expect(const Step& step, std::vector<KvLoad> loads, bool awaits_verdicts);
  /// The next expected step has come back from the workers.
  void push(Step step);
  /// See `Epoch::conclude`. True if that lets a step start.
  bool conclude(std::span<const NeedlessRow> needless, std::int64_t steps);

  /// When the next step counts as having arrived. Nothing if none has been pushed.
  std::optional<Clock::time_point> next_arrival() const;
  /// The next step has been pushed, and must wait for `conclude`.
  bool is_held() const {
    return !arrived_.empty() && expected_.front().awaits_verdicts && concluded_ != started_;
  }
  Entry pop();
  std::int64_t started() const { return started_; }

 private:
  struct Expected {
    /// These two never leave the head.
    std::vector<Token> tokens;
    std::vector<KvLoad> loads;
    bool awaits_verdicts = false;
    std::vector<bool> skipped;
  };

  SlowLink link_;
  std::deque<Expected> expected_;
  std::deque<Step> arrived_;
  std::int64_t started_ = 0;
  std::int64_t concluded_ = 0;
};

}  // namespace baton
