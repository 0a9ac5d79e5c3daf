#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "baton/options.h"

namespace baton {

struct WorkerOptions {
  /// Port 0 takes any free port. One that joins may leave it empty, for every address and for port
  /// 9338 if that is free.
  std::string listen = "127.0.0.1:9338";
  ComputeOptions compute;
  /// Where layers are kept for the next start. Empty: the default cache folder.
  std::filesystem::path cache_dir;
  /// The most that they may take there.
  std::uint64_t cache_bytes = std::uint64_t{50} << 30;
  /// A file from `baton key`. With it, only those who have it too can connect.
  std::filesystem::path cluster_key;
  /// Lets it listen beyond loopback without a key.
  bool insecure = false;
  /// Where to offer gRPC's health service alone, and without TLS. Empty: nowhere.
  std::string health_listen;
  /// How long it bears a head's silence, and then how long it keeps the slice for that head.
  std::chrono::milliseconds grace = std::chrono::seconds(30);
  /// From `make_join_token`. The worker gets the cluster key from that head, keeps both in
  /// `cache_dir`, and from then on dials the head whenever it has no connection to it.
  std::string join_token;
  /// The same for the head that it has joined before.
  bool rejoins = false;
  /// The head has removed this machine, which has forgotten the head. Called on another thread.
  std::function<void()> on_removed;
  /// Where the other members of a group connect, while the group is being formed. 0: any free port.
  int group_port = 0;
};

enum class WorkerState {
  kFree,
  /// A head has it, but it is no stage: it is loading, or is a spare.
  kClaimed,
  kServing,
  kDraining,
};

/// Lends this machine to one head at a time, from construction until destruction.
class Worker {
 public:
  /// Throws if it cannot listen, may not listen there, or cannot join.
  explicit Worker(const WorkerOptions& options);
  ~Worker();

  /// Where it listens, with the real port.
  const std::string& address() const;
  /// The same for `health_listen`.
  const std::string& health_address() const;
  WorkerState state() const;

  /// Asks its head to move off it, and takes no other. Returns true once no ring needs it, or false
  /// after `patience`.
  bool drain(std::chrono::milliseconds patience);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
