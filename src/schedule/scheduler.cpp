#include "schedule/scheduler.h"

#include <algorithm>
#include <utility>

namespace baton {
namespace {

/// Cells left free for each running request, so that a newcomer is not pre-empted at once.
constexpr int kHeadroom = 16;
/// A step of waiting counts as much as this many cached tokens, so nobody is passed over for ever.
constexpr int kTokensPerStepWaited = 64;
/// Fewer tokens than this are cheaper to compute twice than to wait for.
constexpr int kWorthSharing = 16;

}  // namespace

Scheduler::Scheduler(const SchedulerLimits& limits)
    : running_limit_(limits.running), pool_(limits.pool), pacer_(limits.pace) {}

void Scheduler::add(RequestId id, Prompt prompt) {
  waiting_.emplace(id, Entry{.prompt = std::move(prompt), .arrival = steps_});
}

Scheduler::Entry& Scheduler::entry_of(RequestId id) {
  return running_.contains(id) ? running_.at(id) : waiting_.at(id);
}

void Scheduler::append(RequestId id, Token token) {
  Entry& entry = entry_of(id);
  entry.prompt.tokens.push_back(token);
  entry.awaits_token = false;
}

void Scheduler::remove(RequestId id) {
  if (waiting_.erase(id) > 0) return;
  pool_.close(running_.at(id).sequence);
  running_.erase(id);
}

int Scheduler::unsent() const {
  int tokens = 0;
  for (const auto& [id, entry] : running_) tokens += entry.unsent();
  return tokens;
}

void Scheduler::preempt_until_all_fit() {
  while (unsent() > pool_.room()) {
    auto youngest = running_.extract(std::prev(running_.end()));
    pool_.close(youngest.mapped().sequence);
    waiting_.insert(std::move(youngest));
    ++preemptions_;
  }
}

/// True if a running request is about to compute much more of this one's prompt than is cached.
bool Scheduler::waits_for_shared_prefix(Entry& entry, int cached) {
  const auto wanted = std::span(entry.prompt.tokens).first(entry.size() - 1);
  for (auto& [id, other] : running_) {
    if (other.unsent() <= 1 || !entry.prompt.tenant || other.prompt.tenant != entry.prompt.tenant)
      continue;
    const auto shared =
        static_cast<int>(std::ranges::mismatch(wanted, other.prompt.tokens).in1 - wanted.begin());
    const bool is_worth_it = shared >= cached + kWorthSharing || shared == entry.awaited_prefix;
    if (shared <= std::max(other.sent, cached) || !is_worth_it) continue;
    entry.awaited_prefix = shared;
    if (pool_.needs_checkpoints()) other.checkpoints.insert(shared);
    return true;
  }
  return false;
}

void Scheduler::plan_checkpoints(Entry& entry, const PrefixTree::Match& match) const {
  entry.checkpoints.clear();
  if (!pool_.needs_checkpoints() || !entry.prompt.tenant) return;
  // Before the last token, for the same prompt again; and where this one parts from an earlier one.
  std::set<int> lengths = {entry.size() - 1, match.common};
  lengths.insert(entry.prompt.boundaries.begin(), entry.prompt.boundaries.end());
  const int interval = std::max(256, entry.size() / 8);
  for (int length = interval; length < entry.size(); length += interval) lengths.insert(length);
  for (const int length : lengths) {
    if (length >= match.length + kWorthSharing && length < entry.size())
      entry.checkpoints.insert(length);
  }
}

bool Scheduler::admit_one(ScheduledStep& scheduled) {
  if (waiting_.empty() || running() >= running_limit_ || !pool_.can_open()) return false;
  auto best = waiting_.end();
  PrefixTree::Match best_match;
  std::int64_t best_claim = 0;
  for (auto candidate = waiting_.begin(); candidate != waiting_.end(); ++candidate) {
    Entry& entry = candidate->second;
    // The last token is always computed, for its logits.
    const PrefixTree::Match match = pool_.tree().find(
        entry.prompt.tenant, std::span(entry.prompt.tokens).first(entry.size() - 1));
    const std::int64_t claim = match.length + (kTokensPerStepWaited * (steps_ - entry.arrival));
    if (best != waiting_.end() && claim <= best_claim) continue;
    if (waits_for_shared_prefix(entry, match.length)) continue;
    best = candidate;
    best_match = match;
    best_claim = claim;
  }
  // Nobody overtakes the best claim while it does not fit, or a long prompt might never start.
  if (best == waiting_.end() || best->second.awaits_token) return false;
  Entry& entry = best->second;
  const int needed = entry.size() - best_match.length + pool_.tree().idle_cells_in(best_match);
  if (needed + unsent() + (kHeadroom * running()) > pool_.room()) return false;

  entry.sequence = pool_.open(entry.prompt.tenant, best_match);
  entry.sent = best_match.length;
  entry.to_prefill = entry.unsent();
  entry.chunks_sent = 0;
  plan_checkpoints(entry, best_match);
  scheduled.admitted.push_back({best->first, best_match.length});
  running_.insert(waiting_.extract(best));
  return true;
}

/// Adds up to `count` rows, stopping at a checkpoint, and returns how many.
int Scheduler::add_rows(RequestId id, Entry& entry, int count, ScheduledStep& scheduled) {
  const int stop = entry.checkpoints.empty() ? entry.size() : *entry.checkpoints.begin();
  count = std::min(count, stop - entry.sent);
  if (count <= 0) return 0;
  const auto tokens = std::span(entry.prompt.tokens).subspan(entry.sent, count);
  pool_.extend(entry.sequence, tokens);
  for (const Token token : tokens) {
    entry.awaits_token = entry.unsent() == 1;
    scheduled.step.rows.push_back({entry.sequence, Position{entry.sent++}, entry.awaits_token});
    scheduled.step.tokens.push_back(token);
  }
  if (entry.awaits_token) scheduled.sampled.push_back(id);
  return count;
}

/// Decoding requests travel in one group for each stage: every stage then has work, and no
/// stage reads its weights more often than it must.
void Scheduler::add_decoding(int room, ScheduledStep& scheduled) {
  const int stages = pacer_.limits().stages;
  if (std::ranges::count(in_flight_, true, &InFlight::decodes) >= stages) return;
  const auto decoding =
      std::ranges::count_if(running_, [](const auto& item) { return item.second.unsent() <= 1; });
  room = std::min(room, divide_up(static_cast<int>(decoding), stages));
  for (auto& [id, entry] : running_) {
    if (entry.unsent() == 1) room -= add_rows(id, entry, room, scheduled);
  }
}

/// The oldest prompt gets half of a chunk, so that it ends. The rest goes to the shortest first,
/// so that a short question does not wait for a long document.
void Scheduler::add_chunks(int room, ScheduledStep& scheduled) {
  std::vector<Entries::value_type*> prompts;
  Pacer::Prefill prefill;
  for (auto& item : running_) {
    if (item.second.unsent() <= 1) {
      prefill.delays_others = true;
      continue;
    }
    prompts.push_back(&item);
    prefill.tokens += item.second.to_prefill;
  }
  if (prompts.empty()) return;
  auto& [oldest_id, oldest] = *prompts.front();
  prefill.chunks_sent = oldest.chunks_sent++;
  room = std::min(room, pacer_.chunk_rows(prefill));
  room -= add_rows(oldest_id, oldest, divide_up(room, 2), scheduled);
  std::ranges::stable_sort(prompts, {}, [](const auto* item) { return item->second.unsent(); });
  for (auto* item : prompts) room -= add_rows(item->first, item->second, room, scheduled);
}

/// Their operations go with the step after the one whose rows reached them.
void Scheduler::take_checkpoints() {
  for (auto& [id, entry] : running_) {
    if (entry.checkpoints.erase(entry.sent) > 0) pool_.checkpoint(entry.sequence);
  }
}

std::optional<ScheduledStep> Scheduler::next() {
  int credit = pacer_.limits().rows_in_flight;
  for (const InFlight& step : in_flight_) credit -= step.rows;
  const int room = std::min(pacer_.limits().step_rows, credit);
  if (std::ssize(in_flight_) >= pacer_.steps_in_flight() || room == 0) return std::nullopt;

  ScheduledStep scheduled;
  const std::vector<Row>& rows = scheduled.step.rows;
  preempt_until_all_fit();
  while (admit_one(scheduled)) {
  }
  add_decoding(room, scheduled);
  const bool decodes = !rows.empty();
  add_chunks(room - static_cast<int>(rows.size()), scheduled);
  if (rows.empty() && scheduled.admitted.empty() && !pool_.has_ops()) return std::nullopt;

  scheduled.step.ops = pool_.take_ops();
  take_checkpoints();
  in_flight_.push_back({static_cast<int>(rows.size()), decodes});
  ++steps_;
  return scheduled;
}

void Scheduler::step_done(const Step& step, std::chrono::nanoseconds trip) {
  in_flight_.pop_front();
  pool_.step_done(step.not_dropped);
  pacer_.observe(step, trip);
}

}  // namespace baton
