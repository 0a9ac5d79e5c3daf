#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/cluster_key.h"
#include "base/socket.h"

struct ssl_st;

namespace baton {

/// A connection that its one thread drives without ever blocking. With a key, it has the same
/// mutual TLS as gRPC's links.
class PolledStream {
 public:
  /// A machine that has been cut off for `silence` counts as gone.
  PolledStream(Socket socket, const std::optional<ClusterKey>& key, bool has_dialled,
               std::chrono::milliseconds silence);

  void write(std::string_view bytes);
  /// Sends what it can, and appends some of what has come. False once the connection has ended.
  bool pump(std::string& received);

  bool is_flushed() const { return unencrypted_.empty() && outgoing_.empty(); }
  /// Whether there are bytes that the socket has had no room for.
  bool awaits_room() const { return !outgoing_.empty(); }
  const Socket& socket() const { return socket_; }

 private:
  bool pump_tls(std::string_view arrived, std::string& received);

  Socket socket_;
  /// Null without a key. It works on buffers, so that a dead socket raises no signal.
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
  std::string unencrypted_;
  std::string outgoing_;
  std::size_t sent_ = 0;
  std::string buffer_;
};

}  // namespace baton
