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
  bool has(const Address& from, const Address& to) const {
    const auto found = noted_.find({from, to});
    return found != noted_.end() && Clock::now() < found->second + std::chrono::minutes(10);
  }

  /// The same for a worker that could not connect with the other members of its group.
  void keep_out_of_groups(const Address& worker) { add({}, worker); }
  bool is_kept_out_of_groups(const Address& worker) const { return has({}, worker); }

 private:
  std::map<std::pair<Address, Address>, Clock::time_point> noted_;
};

}  // namespace baton
