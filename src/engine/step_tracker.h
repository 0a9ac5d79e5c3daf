#pragma once

#include <deque>

#include "engine/job_table.h"

namespace baton {

/// Adds what only the jobs know to each step that leaves, and hands them its logits when it comes
/// back. For the generation loop's thread.
class StepTracker {
 public:
  explicit StepTracker(JobTable& jobs) : jobs_(jobs) {}

  /// Call just before the step is submitted. Scheduling it `began` then.
  void prepare(ScheduledStep& scheduled, Clock::time_point began);
  /// The oldest step in flight has come back.
  void complete(const Step& step);
  /// The steps in flight will never come back, and the next is numbered 0.
  void restart();

  /// In this epoch.
  std::int64_t returned() const { return returned_; }
  /// Since the start.
  std::uint64_t rows_submitted() const { return rows_submitted_; }

 private:
  struct InFlight {
    Clock::time_point submitted;
    std::vector<ScheduledStep::Sample> sampled;
    /// The requests that have rows in the step, and those whose prefixes it restores.
    std::vector<RequestId> requests;
    std::vector<RequestId> restored;
  };

  void record(const Step& step, const InFlight& sent);

  JobTable& jobs_;
  std::deque<InFlight> in_flight_;
  std::int64_t returned_ = 0;
  std::uint64_t rows_submitted_ = 0;
};

}  // namespace baton
