#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/channel.h"
#include "base/event_count.h"
#include "base/file.h"
#include "base/join_token.h"
#include "base/socket.h"
#include "head/machine_list.h"

namespace baton {

/// Knows the machines that have joined, and gets connections to them. The head never dials one: it
/// asks over the machine's standing call, and the machine dials. For any thread.
class Switchboard {
 public:
  /// One machine's standing call.
  struct Line {
    std::uint64_t machine = 0;
    std::uint64_t instance = 0;
    /// The numbers of the connections that the machine is to make. It is closed when the call is to
    /// end.
    Channel<std::uint64_t> wanted;
  };

  struct Caller {
    std::uint64_t machine = 0;
    std::uint64_t instance = 0;
    std::string host_name;
    /// Where the call comes from, and the port on which the worker listens.
    Address source;
    int port = 0;
  };

  /// Throws if another head has the list.
  Switchboard(ClusterKey key, const std::filesystem::path& cache_dir);

  const ClusterKey& key() const { return key_; }
  /// Notified when the machines or their addresses change.
  EventCount& changes() { return changes_; }
  std::vector<MachineList::Machine> machines() const;
  bool is_connected(std::uint64_t machine) const;
  bool is_removed(std::uint64_t machine) const;

  /// Uses the token up, or throws `kDenied` with the reason. The machine is welcome again if it had
  /// been removed.
  void redeem(const JoinToken& token, std::uint64_t machine);
  /// For a caller that has the key. Null if it has been removed. Throws if it cannot be taken now.
  std::shared_ptr<Line> open_line(const Caller& caller);
  void close_line(const std::shared_ptr<Line>& line);
  /// Throws `kNotFound`.
  void remove(const std::string& name);

  /// A new connection from that machine. Empty if none comes in time, and at once if the machine is
  /// away or has another address by now.
  Socket call_back(const MachineList::Machine& machine, Clock::duration patience,
                   const std::stop_token& stop);
  /// Takes a connection that says it is the one with that number.
  void take_call_back(std::uint64_t number, Socket socket);

 private:
  std::string free_name(const std::string& host_name) const;
  void commit(MachineList list);

  const ClusterKey key_;
  const std::filesystem::path path_;
  const File lock_;
  EventCount changes_;
  EventCount call_backs_;
  mutable std::mutex mutex_;
  MachineList list_;
  std::map<std::uint64_t, std::shared_ptr<Line>> lines_;
  /// By number. A socket is empty until it has come.
  std::map<std::uint64_t, Socket> awaited_;
};

}  // namespace baton
