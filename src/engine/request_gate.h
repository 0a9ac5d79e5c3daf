#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "baton/error.h"
#include "baton/generation.h"
#include "baton/options.h"

namespace baton {

inline Error shutting_down() { return {ErrorKind::kUnavailable, "the server is shutting down"}; }

/// Lets requests in while the queue has room and the engine is not draining. For any thread.
class RequestGate {
 public:
  explicit RequestGate(const EngineOptions& options)
      : running_limit_(options.parallel), queue_limit_(options.queue.value_or(0)) {}

  /// Throws `kOverloaded` if `enter` would.
  void check_room(CallPart part) const;
  /// Takes a place. Throws `kOverloaded`, or `kUnavailable` during a drain.
  void enter(CallPart part);
  /// Call before the request's reader hears of its end, and so may send another.
  void free_place() { --places_taken_; }
  /// That many requests have ended since the start, and the loop is done with them.
  void note_ended(std::uint64_t requests);

  /// See `Engine::drain`.
  bool drain(std::chrono::milliseconds patience);
  bool is_draining() const { return is_draining_; }
  /// A drain has run out of time, so whoever drops a request now does so to shut down.
  bool is_overdue() const { return is_overdue_; }

 private:
  const int running_limit_;
  const int queue_limit_;
  std::atomic<int> places_taken_ = 0;
  std::atomic<bool> is_draining_ = false;
  std::atomic<bool> is_overdue_ = false;
  std::mutex mutex_;
  std::condition_variable all_ended_;
  std::uint64_t entered_ = 0;
  std::uint64_t ended_ = 0;
};

}  // namespace baton
