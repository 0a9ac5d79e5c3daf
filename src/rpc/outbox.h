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

  /// Null unless that step is here.
  std::shared_ptr<const Step> find(std::int64_t number) const {
    const std::scoped_lock lock(mutex_);
    return number >= first_ && number < first_ + std::ssize(steps_) ? steps_[number - first_]
                                                                    : nullptr;
  }

  /// Hands `send` each step from `number` on, as it comes. Ends when `send` returns false, a step
  /// is no longer kept, the outbox is closed or a stop is requested.
  template <typename Send>
  void send_from(std::int64_t number, const std::stop_token& stop, const Send& send) {
    for (; !stop.stop_requested(); ++number) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, stop, [&] { return closed_ || number < first_ + std::ssize(steps_); });
      lock.unlock();
      const std::shared_ptr<const Step> step = find(number);
      if (!step || !send(*step)) return;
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
