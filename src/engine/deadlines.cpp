#include "engine/deadlines.h"

#include <algorithm>

namespace baton {

void Deadlines::note_progress() {
  last_progress_ = Clock::now();
  outage_ = {};
  stuck_since_ = Clock::time_point::max();
}

void Deadlines::note_outage(Outage outage) {
  if (outage.is_stuck) stuck_since_ = std::min(stuck_since_, Clock::now());
  outage_ = std::move(outage);
}

Clock::time_point Deadlines::of(const Job& job) const {
  // Without an admission timeout, queued requests give up only if no step returns for this long.
  constexpr std::chrono::minutes kStalled{10};
  Clock::time_point end = job.deadline();
  if (!job.was_admitted()) {
    end = std::min(end, admission_timeout_ ? job.arrival() + *admission_timeout_
                                           : std::max(job.arrival(), last_progress_) + kStalled);
  }
  if (outage_.is_stuck) end = std::min(end, std::max(job.arrival(), stuck_since_) + recovery_wait_);
  return end;
}

Error Deadlines::explain(const Job& job) const {
  if (Clock::now() >= job.deadline())
    return {ErrorKind::kTimeout, "the request was not finished by its deadline"};
  if (!outage_.reason.empty()) return {ErrorKind::kUnavailable, outage_.reason};
  return {ErrorKind::kOverloaded, "the server is busy: the request waited too long for its turn"};
}

}  // namespace baton
