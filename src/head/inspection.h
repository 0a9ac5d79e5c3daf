#pragma once

// What `baton doctor` asks of workers. None of it needs a session, so they may be serving a head.

#include <optional>

#include "base/capacity.h"
#include "rpc/dialer.h"

namespace baton {

struct WorkerInspection {
  std::string version;
  /// What it would offer now.
  Capacity capacity;
  /// From here.
  LinkTimes link;
};

/// The addresses are numeric. Throws `WorkerLost`, with the reason alone.
WorkerInspection inspect_worker(const Address& worker, const Dialer& dialer);

/// Has `from` time its link. Nothing if it cannot reach `to`.
std::optional<LinkTimes> time_between(const Address& from, const Address& to, const Dialer& dialer);

}  // namespace baton
