#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <stop_token>

#include "base/types.h"

namespace baton {

/// Tells threads that something has changed, which they then look for themselves. A waiter takes
/// `count` before it looks, so that it misses nothing.
class EventCount {
 public:
  void notify() {
    const std::scoped_lock lock(mutex_);
    ++count_;
    changed_.notify_all();
  }

  std::uint64_t count() const {
    const std::scoped_lock lock(mutex_);
    return count_;
  }

  /// Until `notify` has been called since `count`, the deadline has passed or a stop is requested.
  void wait(std::uint64_t count, const std::stop_token& stop,
            Clock::time_point deadline = Clock::now() + std::chrono::hours(1)) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, stop, deadline, [&] { return count_ != count; });
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::uint64_t count_ = 0;
};

/// Sleeps, unless a stop is requested.
inline void sleep_for(Clock::duration time, const std::stop_token& stop = {}) {
  EventCount().wait(0, stop, Clock::now() + time);
}

}  // namespace baton
