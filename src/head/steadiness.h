#pragma once

#include <algorithm>

#include "base/types.h"

namespace baton {

/// Tells a worker that keeps coming and going. After two short stays in a row it must stay twice as
/// long as the last, before layers are moved to it without need.
class Steadiness {
 public:
  /// `resumes` if this is the same process, and only a link had broken. `unit` is `Timings::idle`.
  void note_arrival(bool resumes, Clock::duration unit, Clock::time_point now = Clock::now()) {
    if (resumes) return;
    const Clock::duration stay = left_at_ - came_at_;
    const bool was_short = came_at_ != Clock::time_point() && stay < 30 * unit;
    short_stays_ = was_short ? short_stays_ + 1 : 0;
    came_at_ = steady_at_ = now;
    if (short_stays_ >= 2) steady_at_ += std::clamp(2 * stay, 5 * unit, 20 * unit);
  }
  void note_departure(Clock::time_point now = Clock::now()) { left_at_ = now; }
  bool is_steady(Clock::time_point now = Clock::now()) const { return now >= steady_at_; }

 private:
  Clock::time_point came_at_;
  Clock::time_point left_at_;
  Clock::time_point steady_at_;
  int short_stays_ = 0;
};

}  // namespace baton
