#pragma once

#include <algorithm>
#include <chrono>

#include "schedule/step.h"

namespace baton {

/// A slow network, for trying one out. The default adds nothing.
struct LinkLimits {
  std::chrono::nanoseconds delay{};
  /// 0 for no limit.
  double bytes_per_second = 0;
};

/// Works out when steps would arrive over such a network. For one thread.
class SlowLink {
 public:
  explicit SlowLink(LinkLimits limits = {}) : limits_(limits) {}

  /// For a step that has just come. Steps take turns on the wire, but their delays overlap.
  Clock::time_point arrival(const Step& step) { return arrival(step.bytes(), Clock::now()); }

  /// The same for any message, which came at that time.
  Clock::time_point arrival(std::size_t size, Clock::time_point came) {
    wire_free_ = std::max(wire_free_, came);
    if (limits_.bytes_per_second > 0) {
      const auto bytes = static_cast<double>(size);
      wire_free_ += std::chrono::duration_cast<Clock::duration>(
          std::chrono::duration<double>(bytes / limits_.bytes_per_second));
    }
    return wire_free_ + limits_.delay;
  }

 private:
  LinkLimits limits_;
  Clock::time_point wire_free_;
};

}  // namespace baton
