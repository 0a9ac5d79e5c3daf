#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <stop_token>

#include "schedule/step.h"

namespace baton {

/// The steps that leave a machine. Each is kept until it has been all the way round, so that a
/// link that broke can go on from whichever its far end needs. For any thread.
class Outbox {
 public:
  /// In the order of their numbers.
  void push(Step step) {
    auto shared = std::make_shared<const Step>(std::move(step));
    const std::scoped_lock lock(mutex_);
    if (closed_) return;
    for (; !steps_.empty() && first_ < shared->returned; ++first_) steps_.pop_front();
    steps_.push_back(std::move(shared));
    changed_.notify_all();
  }

  /// Whether that step is here, or is still to come.
  bool offers(std::int64_t number) const {
    const std::scoped_lock lock(mutex_);
    return !closed_ && number >= first_;
  }

  /// Null if it is not on offer, if a stop is requested, or after `patience`.
  std::shared_ptr<const Step> await(std::int64_t number, const std::stop_token& stop,
                                    Clock::duration patience) {
    std::unique_lock lock(mutex_);
    const auto is_known = [&] { return closed_ || number < first_ + std::ssize(steps_); };
    if (!changed_.wait_for(lock, stop, patience, is_known) || closed_ || number < first_)
      return nullptr;
    return steps_[number - first_];
  }

  /// Hands `send` each step from `number` on, until it returns false, the step is not on offer or
  /// a stop is requested.
  template <typename Send>
  void pour(std::int64_t number, const std::stop_token& stop, const Send& send) {
    while (!stop.stop_requested() && offers(number)) {
      const std::shared_ptr<const Step> step = await(number, stop, std::chrono::hours(1));
      if (!step) continue;
      if (!send(*step)) return;
      ++number;
    }
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    steps_.clear();
    changed_.notify_all();
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::shared_ptr<const Step>> steps_;
  std::int64_t first_ = 0;
  bool closed_ = false;
};

}  // namespace baton
