#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "rpc/join_wire.h"

namespace baton {

/// Accepts the connections to a head's joining port, and reads their preambles. Until one is
/// vouched for it is a stranger's, and there are few of those and none for long.
class JoinPort {
 public:
  static constexpr std::size_t kMostStrangers = 64;
  static constexpr std::chrono::seconds kStrangersTime{10};

  /// Called on the port's own thread. It must not block.
  using Handler = std::function<void(const Preamble&, Socket)>;

  JoinPort(Socket listener, Handler handler);
  ~JoinPort();

  /// Lifts the limits from the connection whose preamble had that number, and tells where it comes
  /// from. Nothing if it has been dropped.
  std::optional<Address> vouch(std::uint64_t number);

 private:
  struct Stranger {
    /// The handler has a duplicate.
    Socket socket;
    Address source;
    Clock::time_point deadline;
    std::string bytes;
    std::optional<Preamble> preamble;
  };

  void serve(const std::stop_token& stop);
  void accept();
  bool read(Stranger& stranger);

  const Socket listener_;
  const Handler handler_;
  std::mutex mutex_;
  /// The oldest first.
  std::list<Stranger> strangers_;
  std::jthread thread_;
};

}  // namespace baton
