#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <random>

#include "base/cluster_key.h"
#include "base/socket.h"

namespace baton {

/// How a process connects to workers.
struct Dialer {
  /// Absent: links are neither authenticated nor encrypted.
  std::optional<ClusterKey> key;
  /// A link counts as broken after this much silence.
  std::chrono::milliseconds silence = std::chrono::seconds(10);
  /// For a worker that has joined: has it make a connection, in place of dialling its address.
  std::function<Socket(const std::stop_token&)> call_back;
};

/// For a ticket, a head or a worker's instance. Never 0.
inline std::uint64_t draw_number() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>(1)(entropy);
}

}  // namespace baton
