#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/types.h"

namespace baton {

/// How the members of a group hold one cache that they divide.
struct CacheShares {
  /// The values of a cell in the whole model.
  std::int64_t width = 0;
  /// For each member, which of those it has. Two may have the same.
  std::vector<std::vector<Extent>> runs;

  bool operator==(const CacheShares&) const = default;
};

/// What a member of a group must know beside its slice. The last member leads: it takes the steps
/// from the ring, and gives them to the others.
struct Division {
  /// For each member, how many of a row's logits it gives. They follow one another.
  std::vector<int> logits;
  /// The weights that make partial sums.
  std::set<std::string, std::less<>> partial_weights;
  /// By their names. Every member has all of any other.
  std::map<std::string, CacheShares, std::less<>> caches;
  /// This member's place.
  int rank = 0;
  /// The leader runs a prediction layer, for which the last layer computes every row.
  bool predicts = false;

  int members() const { return static_cast<int>(logits.size()); }
  int leader() const { return members() - 1; }
  bool leads() const { return rank == leader(); }
  bool operator==(const Division&) const = default;
};

}  // namespace baton
