#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

namespace baton {

/// A queue between threads. Pushing never blocks: the head's credit bounds what is queued.
template <typename T>
class Channel {
 public:
  /// False, and the item is dropped, if the channel is closed.
  bool push(T item) {
    {
      const std::scoped_lock lock(mutex_);
      if (closed_) return false;
      items_.push_back(std::move(item));
    }
    changed_.notify_one();
    return true;
  }

  /// Waits for an item. Nothing once the channel is closed.
  std::optional<T> pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closed_ || !items_.empty(); });
    if (closed_) return std::nullopt;
    std::optional<T> item(std::move(items_.front()));
    items_.pop_front();
    return item;
  }

  /// Waits until there are items or the deadline has passed, and takes all that there are.
  std::deque<T> pop_all(std::chrono::steady_clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [this] { return closed_ || !items_.empty(); });
    return std::exchange(items_, {});
  }

  /// Sleeps until the deadline. True if the channel was closed first.
  bool closes_before(std::chrono::steady_clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    return changed_.wait_until(lock, deadline, [this] { return closed_; });
  }

  /// Wakes every waiter, and returns the items that were not taken.
  std::deque<T> close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
    return std::exchange(items_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<T> items_;
  bool closed_ = false;
};

}  // namespace baton
