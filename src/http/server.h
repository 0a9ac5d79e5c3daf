#pragma once

#include <memory>
#include <string>

#include "base/address.h"
#include "baton/engine.h"
#include "http/door.h"
#include "http/routes.h"

namespace baton::http {

/// Listens from construction until destruction. It takes its port before the model is loaded,
/// so that a port in use is found at once and clients can be told what the wait is for.
class Server {
 public:
  /// Port 0 takes any free port. Throws if it cannot listen.
  Server(const Address& address, RouteOptions options, DoorOptions door = {});
  /// Ends the requests in progress with a 503, and waits for their threads.
  ~Server();

  /// Where it listens, with the real port.
  const Address& address() const;
  /// The same, with `http://` or `https://`.
  std::string url() const;

  /// What the 503 says that every request gets until `serve` is called.
  void set_not_ready(std::string reason);
  void serve(std::shared_ptr<Engine> engine);
  /// Waits until no reply is being made or streamed. False if one still is at the deadline.
  bool wait_for_replies(std::chrono::steady_clock::time_point deadline) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton::http
