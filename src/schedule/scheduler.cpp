#include "schedule/scheduler.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace baton {

Scheduler::Scheduler(SchedulerLimits limits) : limits_(limits) {
  for (int id = limits.running - 1; id >= 0; --id) free_sequences_.push_back(SequenceId{id});
}

void Scheduler::add(RequestId id, std::vector<Token> prompt) {
  requests_[id].tokens = std::move(prompt);
}

void Scheduler::append(RequestId id, Token token) {
  Entry& entry = requests_.at(id);
  entry.tokens.push_back(token);
  entry.awaits_token = false;
}

void Scheduler::remove(RequestId id) {
  release(requests_.at(id));
  requests_.erase(id);
}

int Scheduler::cells_held() const {
  int cells = 0;
  for (const auto& [id, entry] : requests_) {
    if (entry.sequence) cells += static_cast<int>(entry.tokens.size());
  }
  return cells;
}

void Scheduler::release(Entry& entry) {
  if (!entry.sequence) return;
  pending_ops_.push_back({CacheOp::Kind::kDrop, *entry.sequence});
  free_sequences_.push_back(*entry.sequence);
  entry.sequence.reset();
  entry.sent = 0;
}

void Scheduler::preempt_until_all_fit() {
  for (auto& [id, entry] : std::views::reverse(requests_)) {
    if (cells_held() <= limits_.cells) return;
    release(entry);
  }
}

void Scheduler::admit(ScheduledStep& scheduled) {
  // Room for those already running to grow, so that a newcomer is not thrown out at once.
  constexpr int kHeadroom = 16;
  for (auto& [id, entry] : requests_) {
    if (entry.sequence) continue;
    const int needed = entry.unsent() + (kHeadroom * running());
    if (entry.awaits_token || free_sequences_.empty() || cells_held() + needed > limits_.cells)
      return;
    entry.sequence = free_sequences_.back();
    free_sequences_.pop_back();
    scheduled.admitted.push_back(id);
  }
}

void Scheduler::add_rows(RequestId id, Entry& entry, int count, ScheduledStep& scheduled) {
  Step& step = scheduled.step;
  count = std::min(count, limits_.step_rows - static_cast<int>(step.rows.size()));
  for (; count > 0 && entry.sequence; --count) {
    const bool is_last = entry.unsent() == 1;
    step.rows.push_back({*entry.sequence, Position{entry.sent}, is_last});
    step.tokens.push_back(entry.tokens[entry.sent++]);
    if (is_last) scheduled.sampled.push_back(id);
    entry.awaits_token = is_last;
  }
}

std::optional<ScheduledStep> Scheduler::next() {
  if (steps_in_flight_ >= limits_.stages) return std::nullopt;
  ScheduledStep scheduled;
  preempt_until_all_fit();
  admit(scheduled);

  // Decoding goes first, in one group for each stage, so that every stage has work.
  const int group = divide_up(running(), limits_.stages);
  for (auto& [id, entry] : requests_) {
    if (entry.unsent() == 1 && std::ssize(scheduled.step.rows) < group)
      add_rows(id, entry, 1, scheduled);
  }
  for (auto& [id, entry] : requests_) {
    if (entry.unsent() > 1) add_rows(id, entry, entry.unsent(), scheduled);
  }

  scheduled.step.ops = std::exchange(pending_ops_, {});
  if (scheduled.step.rows.empty() && scheduled.step.ops.empty()) return std::nullopt;
  ++steps_in_flight_;
  return scheduled;
}

}  // namespace baton
