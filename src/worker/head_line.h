#pragma once

#include <functional>
#include <thread>

#include "base/socket.h"
#include "worker/enrollment.h"

namespace baton {

/// A worker's standing call to the head that it has joined. It dials again whenever that ends.
class HeadLine {
 public:
  /// Called on the line's own thread.
  struct Listener {
    /// Gets each connection that the head has asked for.
    std::function<void(Socket)> on_connection;
    /// The line ends after this.
    std::function<void()> on_removed;
  };

  /// The worker listens on `port`. For `instance`, see `WorkerSession::Greeting`.
  HeadLine(Enrollment enrollment, std::uint64_t instance, int port, Listener listener);

 private:
  void keep(const std::stop_token& stop);
  bool attend(const std::stop_token& stop);

  const Enrollment enrollment_;
  const std::uint64_t instance_;
  const int port_;
  const Listener listener_;
  /// What was last logged against the line, since the head last answered.
  std::string problem_;
  std::chrono::milliseconds pause_{};
  std::jthread thread_;
};

}  // namespace baton
