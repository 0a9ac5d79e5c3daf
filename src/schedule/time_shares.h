#pragma once

#include <map>
#include <set>
#include <string>

#include "schedule/pacer.h"

namespace baton {

/// Keeps one call from taking the time of the others. A call runs up a debt for all that it costs
/// beyond a plain request: its further choices, its scored rows, and its work on the loop's thread.
/// While that is well above the least debt of any, the call sits steps out, which pays it off.
class TimeShares {
 public:
  using Calls = std::set<std::string>;

  void charge(const std::string& call, Seconds cost) { debts_[call] += cost; }
  /// A step with rows of these calls has come back.
  void step_done(const Calls& served, Seconds trip);
  /// Forgets all other calls, and measures debts from the least of these.
  void settle(const Calls& running);
  void forgive() { debts_.clear(); }
  bool must_wait(const std::string& call) const;

 private:
  std::map<std::string, Seconds> debts_;
  Seconds last_trip_{};
};

}  // namespace baton
