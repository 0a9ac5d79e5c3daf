#pragma once

#include <map>

#include "base/address.h"
#include "base/types.h"

namespace baton {

/// The pairs of workers of which the first has lately failed to reach the second. Trying again may
/// take seconds, which a recovery does not have.
class UnreachablePairs {
 public:
  void add(const Address& from, const Address& to) { noted_[{from, to}] = Clock::now(); }
  bool has(const Address& from, const Address& to) const { return is_recent(noted_, {from, to}); }

  /// The same for a worker's process that could not connect with the other members of its group.
  void keep_out_of_groups(std::uint64_t instance) { kept_out_[instance] = Clock::now(); }
  bool is_kept_out_of_groups(std::uint64_t instance) const {
    return is_recent(kept_out_, instance);
  }

 private:
  template <typename Key>
  static bool is_recent(const std::map<Key, Clock::time_point>& times, const Key& key) {
    const auto found = times.find(key);
    return found != times.end() && Clock::now() < found->second + std::chrono::minutes(10);
  }

  std::map<std::pair<Address, Address>, Clock::time_point> noted_;
  std::map<std::uint64_t, Clock::time_point> kept_out_;
};

}  // namespace baton
