#pragma once

#include "engine/job.h"
#include "stage/executor.h"

namespace baton {

/// Decides when a job has waited or run too long. That depends on whether there is an outage.
class Deadlines {
 public:
  explicit Deadlines(const EngineOptions& options)
      : admission_timeout_(options.admission_timeout), recovery_wait_(options.recovery_wait) {}

  /// A step has come back, or an epoch has begun. Either means that there is no outage.
  void note_progress();
  void note_outage(Outage outage);
  /// Empty unless there is an outage.
  const std::string& outage_reason() const { return outage_.reason; }

  Clock::time_point of(const Job& job) const;
  /// For a job whose time is up.
  Error explain(const Job& job) const;

 private:
  const std::optional<std::chrono::milliseconds> admission_timeout_;
  const std::chrono::milliseconds recovery_wait_;
  Clock::time_point last_progress_ = Clock::now();
  Outage outage_;
  /// When the outage was first found to be stuck.
  Clock::time_point stuck_since_ = Clock::time_point::max();
};

}  // namespace baton
