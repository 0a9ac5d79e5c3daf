#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace baton {

struct JoinOptions {
  /// Port 0 takes any free port.
  std::string listen = "0.0.0.0:9339";
  /// A file from `baton key`. Each machine that joins gets a copy.
  std::filesystem::path cluster_key;
  /// Where the list of machines is kept. Empty: the default cache folder.
  std::filesystem::path cache_dir;
};

struct JoinedMachine {
  /// Its host name, with a number if another machine has that too.
  std::string name;
  /// Where it last listened, as the head sees it.
  std::string address;
  bool is_connected = false;
};

inline constexpr std::chrono::seconds kTokenLifetime = std::chrono::hours(1);

/// A token for `WorkerOptions::join_token`, with which one machine can join the head at that
/// `host:port`. The head need not be running.
std::string make_join_token(const std::string& head, const std::filesystem::path& cluster_key,
                            std::chrono::seconds lifetime = kTokenLifetime);

class Switchboard;

/// Takes in the workers that dial it, from construction until destruction. Give it to engines as
/// `EngineOptions::join_server`. For any thread.
class JoinServer {
 public:
  /// Throws if it cannot listen, or cannot keep its list.
  explicit JoinServer(const JoinOptions& options);
  ~JoinServer();

  /// What other machines can dial: where it listens or, if that is everywhere, this machine's first
  /// address.
  std::string address() const;
  /// A token for that address.
  std::string invite(std::chrono::seconds lifetime = kTokenLifetime) const;
  /// In the order in which they joined.
  std::vector<JoinedMachine> machines() const;
  /// Tells the machine, now or when it is back, to stop and to forget this head and its key. Throws
  /// `kNotFound` for an unknown name.
  void remove(const std::string& name);

 private:
  friend class WorkerPool;
  class Impl;
  const std::shared_ptr<Switchboard>& switchboard() const;

  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
