#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "base/channel.h"
#include "stage/step.h"

namespace baton {

/// A slow network, for trying one out. The default adds nothing.
struct LinkLimits {
  std::chrono::nanoseconds delay{};
  /// 0 for no limit.
  double bytes_per_second = 0;
};

/// The steps that have come over a link and wait for a stage. For one writer and one reader.
class Inbox {
 public:
  /// Before the first step.
  void slow_down(LinkLimits link) { link_ = link; }

  /// False once closed.
  bool push(Step step) {
    // Steps take turns on the wire, but their delays overlap.
    wire_free_ = std::max(wire_free_, Clock::now());
    if (link_.bytes_per_second > 0) {
      const auto bytes = static_cast<double>(step.values.size() * sizeof(float));
      wire_free_ += std::chrono::duration_cast<Clock::duration>(
          std::chrono::duration<double>(bytes / link_.bytes_per_second));
    }
    step.arrived = wire_free_ + link_.delay;
    return steps_.push(std::move(step));
  }

  /// Waits for a step. Nothing once closed.
  std::optional<Step> pop() {
    std::optional<Step> step = steps_.pop();
    if (step && step->arrived > Clock::now() && steps_.closes_before(step->arrived)) step.reset();
    return step;
  }

  void close() { steps_.close(); }

 private:
  LinkLimits link_;
  Clock::time_point wire_free_;
  Channel<Step> steps_;
};

}  // namespace baton
