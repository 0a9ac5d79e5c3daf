#include "engine/request_gate.h"

#include "base/fail.h"

namespace baton {

void RequestGate::check_room(CallPart part) const {
  if (part == CallPart::kNext) return;
  // As many as may run are enough for the next step to be full when one ends.
  const int most_waiting =
      part == CallPart::kFirst ? queue_limit_ : std::min(running_limit_, queue_limit_ / 2);
  if (places_taken_ - running_limit_ < most_waiting) return;
  fail(ErrorKind::kOverloaded,
       "the server is busy: {} requests may run and {} may wait; try again shortly", running_limit_,
       queue_limit_);
}

void RequestGate::enter(CallPart part) {
  const std::scoped_lock lock(mutex_);
  if (is_draining_ && (part == CallPart::kFirst || is_overdue_)) throw shutting_down();
  check_room(part);
  ++entered_;
  ++places_taken_;
}

void RequestGate::note_ended(std::uint64_t requests) {
  const std::scoped_lock lock(mutex_);
  ended_ = requests;
  if (ended_ == entered_) all_ended_.notify_all();
}

bool RequestGate::drain(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  is_draining_ = true;
  is_overdue_ = false;
  is_overdue_ = !all_ended_.wait_for(lock, patience, [this] { return ended_ == entered_; });
  return !is_overdue_;
}

}  // namespace baton
