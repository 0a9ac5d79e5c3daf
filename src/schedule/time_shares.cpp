#include "schedule/time_shares.h"

#include <algorithm>

namespace baton {

void TimeShares::step_done(const Calls& served, Seconds trip) {
  // The others then get three fifths of the time. A cost under a tenth of a step is free.
  constexpr double kPaidByWaiting = 2.0 / 3;
  constexpr double kPaidWhileServed = 0.1;
  last_trip_ = trip;
  for (auto& [call, debt] : debts_) {
    debt = std::max(Seconds(),
                    debt - (trip * (served.contains(call) ? kPaidWhileServed : kPaidByWaiting)));
  }
}

void TimeShares::settle(const Calls& running) {
  std::erase_if(debts_, [&](const auto& item) { return !running.contains(item.first); });
  Seconds least = Seconds::max();
  for (const std::string& call : running) least = std::min(least, debts_[call]);
  for (auto& [call, debt] : debts_) debt -= least;
}

bool TimeShares::must_wait(const std::string& call) const {
  const auto found = debts_.find(call);
  return found != debts_.end() && found->second > std::max(Seconds(0.001), last_trip_ / 4);
}

}  // namespace baton
