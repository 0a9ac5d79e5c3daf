// The part of the scheduler that shares places and time between clients and calls.

#include <algorithm>
#include <set>

#include "schedule/scheduler.h"

namespace baton {

Scheduler::Places Scheduler::places_of(const Entry& entry) const {
  Places places;
  for (const auto& [id, other] : running_) {
    places.first += other.client == entry.client ? 1 : 0;
    places.second += other.call == entry.call ? 1 : 0;
  }
  return places;
}

/// The youngest of those that run, of the client and the call with the most places. Among clients
/// with as many, `own` is taken, since calls share places only within a client.
Scheduler::Entries::iterator Scheduler::best_placed(std::string_view own) {
  std::map<std::string_view, int> clients;
  std::map<std::string_view, int> calls;
  for (const auto& [id, entry] : running_) {
    ++clients[entry.client];
    ++calls[entry.call];
  }
  return std::ranges::max_element(running_, {}, [&](const auto& item) {
    const Entry& entry = item.second;
    return std::tuple(clients[entry.client], entry.client == own, calls[entry.call], item.first);
  });
}

/// A lead of one is left alone, or two would take a place from each other for ever. Whole prompts
/// give their places up after one step anyway.
bool Scheduler::is_owed_a_place(const Entry& entry, const Entry& holder) const {
  if (keeps_prompts_whole_) return false;
  const Places own = places_of(entry);
  const Places most = places_of(holder);
  return entry.client == holder.client ? own.second + 2 <= most.second
                                       : own.first + 2 <= most.first;
}

bool Scheduler::anyone_is_owed_a_place() {
  // The requests of a call are all owed one, or none is.
  std::set<std::string_view> seen;
  return std::ranges::any_of(waiting_, [&](const auto& item) {
    const Entry& entry = item.second;
    return seen.insert(entry.call).second &&
           is_owed_a_place(entry, best_placed(entry.client)->second);
  });
}

bool Scheduler::make_way_for(const Entry& entry) {
  const auto holder = best_placed(entry.client);
  if (holder == running_.end() || !is_owed_a_place(entry, holder->second)) return false;
  preempt(holder);
  return true;
}

void Scheduler::charge(RequestId id, Seconds cost) {
  const auto found = running_.find(id);
  if (found == running_.end()) return;
  found->second.last_cost = cost;
  shares_.charge(found->second.call, cost);
}

/// Of the requests that are not in debt, the one that has waited longest chooses the adapters.
void Scheduler::choose_participants(Step& step) {
  // What the loop is expected to spend on a step's costly tokens, beyond the first.
  constexpr Seconds kMostLoopTime(0.1);
  constexpr Seconds kCostly(0.005);
  TimeShares::Calls calls;
  std::vector<Entry*> by_wait;
  for (auto& [id, entry] : running_) {
    calls.insert(entry.call);
    by_wait.push_back(&entry);
  }
  shares_.settle(calls);
  std::ranges::stable_sort(by_wait, {}, &Entry::last_step);
  const auto first = std::ranges::find_if(by_wait, [&](const Entry* entry) {
    const int sent = entry->state.sent();
    const bool awaits_image =
        entry->media.text_end(sent) == sent && !entry->media.is_ready(entry->media.next(sent));
    return entry->unsent() > 0 && !awaits_image && !entry->restore &&
           !shares_.must_wait(entry->call);
  });
  if (!by_wait.empty())
    step.adapter_scales = (first != by_wait.end() ? *first : by_wait[0])->adapter_scales;
  Seconds expected{};
  for (Entry* entry : by_wait) {
    const bool is_costly = entry->last_cost > kCostly;
    entry->sits_out = entry->restore || shares_.must_wait(entry->call) ||
                      entry->adapter_scales != step.adapter_scales ||
                      (is_costly && expected > kMostLoopTime);
    if (is_costly && !entry->sits_out && entry->unsent() > 0) expected += entry->last_cost;
  }
}

/// Every call has one row free, and draft tokens and a prompt's other rows have their own rules.
std::map<std::string, int> Scheduler::charged_rows(const ScheduledStep& scheduled) {
  std::map<std::string, int> rows;
  for (const RequestId id : scheduled.requests) {
    Entry& entry = running_.at(id);
    entry.last_step = steps_;
    const auto sampled =
        static_cast<int>(std::ranges::count(scheduled.sampled, id, &ScheduledStep::Sample::id));
    rows[entry.call] += entry.is_scored ? sampled : std::min(sampled, 1);
  }
  for (auto& [call, count] : rows) count = std::max(0, count - 1);
  return rows;
}

}  // namespace baton
