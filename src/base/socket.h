#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "base/address.h"
#include "base/types.h"

namespace baton {

/// A TCP socket that never blocks. It may be empty.
class Socket {
 public:
  Socket() = default;
  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept : descriptor_(other.release()) {}
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  /// Fills in the real port. Throws `kUnavailable` with the system's reason.
  static Socket listen(Address& address);
  /// Tries each address of the host. Throws `kUnavailable` with the system's reason alone.
  static Socket connect(const Address& address, Clock::duration patience,
                        const std::stop_token& stop);

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  /// Hands the descriptor over to whoever will close it.
  int release() { return std::exchange(descriptor_, -1); }
  Socket duplicate() const;

  /// Empty if nobody is waiting.
  Socket accept(Address& peer) const;
  /// For a few bytes on a new connection, which always fit its buffer.
  bool send(std::string_view bytes) const;
  /// Appends what has come, until `bytes` has `size`. False once the connection has ended.
  bool receive_some(std::string& bytes, std::size_t size) const;
  /// Nothing unless so many bytes come in time.
  std::optional<std::string> receive(std::size_t size, Clock::duration patience,
                                     const std::stop_token& stop) const;
  /// Has the system probe the far machine, and end the connection if that is silent for so long. A
  /// process that is only busy or frozen does not count as silent.
  void end_after_silence(std::chrono::milliseconds silence) const;
  /// Ends the connection for every holder of it.
  void shut_down() const;
  /// For `poll`'s events. False at the deadline, or at a stop.
  bool wait_for(short events, Clock::time_point deadline, const std::stop_token& stop) const;

 private:
  int descriptor_ = -1;
};

}  // namespace baton
