#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>

#include "baton/error.h"
#include "baton/generation.h"

namespace baton {

/// Where the generation loop leaves a request's output for its reader. The loop never waits for
/// a reader: what is not read piles up, and the context's length bounds it.
class Generation::State {
 public:
  /// `on_cancel` may be called from any thread, even after the engine has gone.
  explicit State(std::function<void()> on_cancel) : on_cancel_(std::move(on_cancel)) {}

  void start();
  void deliver(const Output& output);
  void fail(const Error& error);

  bool wait_until_started(std::chrono::milliseconds patience);
  bool wait_until_ended(std::chrono::milliseconds patience);
  Output take(std::chrono::milliseconds patience);
  void cancel();

 private:
  std::function<void()> on_cancel_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable ended_;
  bool started_ = false;
  Output unread_;
  std::optional<Error> error_;
};

}  // namespace baton
