#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "base/address.h"
#include "rpc/slow_link.h"

namespace baton {

/// How a member of a group finds the others. It dials those of lower rank, and is dialled by the
/// rest. The head has the highest rank, and so opens no port.
struct Meeting {
  /// A random number that the head draws, and that every caller must name.
  std::uint64_t ticket = 0;
  int members = 0;
  /// One for each lower rank.
  std::vector<Address> earlier;
  LinkLimits link;
  /// The two members only time their link.
  bool is_trial = false;

  int rank() const { return static_cast<int>(earlier.size()); }
};

}  // namespace baton
