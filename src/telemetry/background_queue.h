#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace baton {

/// How long an observer that is behind may delay a shutdown, apart from the call that it is in.
inline constexpr std::chrono::seconds kPatienceAtEnd{5};

/// Runs tasks in order on a thread of its own, so that whoever posts them never waits. For any
/// thread.
class BackgroundQueue {
 public:
  BackgroundQueue() = default;
  /// Goes on for `kPatienceAtEnd` at most, and then waits only for the task in hand.
  ~BackgroundQueue();

  /// False while it is far behind. It is for the poster to leave tasks out then.
  bool has_room() const;
  /// `bytes` is about what the task keeps alive. It must not throw.
  void post(std::function<void()> task, std::size_t bytes = 0);

 private:
  struct Task {
    std::function<void()> run;
    std::size_t bytes;
  };

  void run(const std::stop_token& stop);

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  /// The one in hand is the first.
  std::deque<Task> tasks_;
  std::size_t bytes_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace baton
