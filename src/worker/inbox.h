#pragma once

#include <optional>

#include "base/channel.h"
#include "rpc/slow_link.h"

namespace baton {

/// The steps that have come over a link and wait for a stage. For one writer and one reader.
class Inbox {
 public:
  /// Before the first step.
  void slow_down(LinkLimits link) { link_ = SlowLink(link); }

  /// False once closed.
  bool push(Step step) {
    step.arrived = link_.arrival(step);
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
  SlowLink link_;
  Channel<Step> steps_;
};

}  // namespace baton
