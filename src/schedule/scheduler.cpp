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
/// Tokens that are sent again after a wrong guess take new guesses with them only if they are no
/// more than this. Otherwise a request that is often wrong would send ever more.
constexpr int kLongestReplay = 8;
/// A window that has to queue behind a wrong one delays the correction, so it must be this likely.
constexpr double kNearlySure = 0.8;

}  // namespace

Scheduler::Scheduler(const SchedulerLimits& limits)
    : running_limit_(limits.running), pool_(limits.pool), pacer_(limits.pace) {}

void Scheduler::add(RequestId id, Prompt prompt) {
  waiting_.emplace(id, Entry{Trail(std::move(prompt.tokens)), std::move(prompt.tenant),
                             std::move(prompt.boundaries), steps_, prompt.is_scored});
}

bool Scheduler::awaits(const ScheduledStep::Sample& sample) const {
  const auto found = running_.find(sample.id);
  return found != running_.end() && found->second.epoch == sample.epoch;
}

/// Call before the trail goes back to its settled tokens.
void Scheduler::give_up_rows(RequestId id, Entry& entry) {
  std::int64_t number = steps_ - std::ssize(in_flight_);
  for (const InFlight& step : in_flight_) {
    for (const ScheduledStep::Sample& sample : step.sampled) {
      if (sample.id == id && sample.epoch == entry.epoch &&
          raw(sample.position) >= entry.trail.settled()) {
        needless_.push_back({number, sample.row});
      }
    }
    ++number;
  }
  ++entry.epoch;
}

void Scheduler::append(RequestId id, Token token) {
  Entry& entry = running_.at(id);
  if (entry.trail.guesses_sent() > 0 && entry.trail.guesses().front().token != token) {
    give_up_rows(id, entry);
  }
  entry.trail.commit(token);
  entry.has_sampled = true;
  entry.is_scored = false;
}

void Scheduler::remove(RequestId id) {
  if (waiting_.erase(id) > 0) return;
  Entry& entry = running_.at(id);
  give_up_rows(id, entry);
  entry.trail.close();
  running_.erase(id);
}

void Scheduler::guess(RequestId id, Guess guess) {
  (running_.contains(id) ? running_ : waiting_).at(id).trail.add_guess(guess);
}

const Trail& Scheduler::trail(RequestId id) const {
  return (running_.contains(id) ? running_ : waiting_).at(id).trail;
}

int Scheduler::unsent() const {
  int tokens = 0;
  for (const auto& [id, entry] : running_) tokens += entry.unsent();
  return tokens;
}

void Scheduler::preempt_until_all_fit() {
  while (unsent() > pool_.room()) {
    auto youngest = running_.extract(std::prev(running_.end()));
    give_up_rows(youngest.key(), youngest.mapped());
    youngest.mapped().trail.close();
    waiting_.insert(std::move(youngest));
    ++preemptions_;
  }
}

/// True if a running request is about to compute much more of this one's prompt than is cached.
bool Scheduler::waits_for_shared_prefix(Entry& entry, int cached) {
  const std::span<const Token> wanted = entry.reusable();
  for (auto& [id, other] : running_) {
    if (!other.prefills() || !entry.tenant || other.tenant != entry.tenant) continue;
    const auto shared =
        static_cast<int>(std::ranges::mismatch(wanted, other.trail.tokens()).in1 - wanted.begin());
    const bool is_worth_it = shared >= cached + kWorthSharing || shared == entry.awaited_prefix;
    if (shared <= std::max(other.trail.sent(), cached) || !is_worth_it) continue;
    entry.awaited_prefix = shared;
    if (pool_.needs_checkpoints()) other.checkpoints.insert(shared);
    return true;
  }
  return false;
}

void Scheduler::plan_checkpoints(Entry& entry, const PrefixTree::Match& match) const {
  entry.checkpoints.clear();
  if (!pool_.needs_checkpoints() || !entry.tenant) return;
  // Before the last token, for the same prompt again; and where this one parts from an earlier one.
  std::set<int> lengths = {entry.size() - 1, match.common};
  lengths.insert(entry.boundaries.begin(), entry.boundaries.end());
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
    const PrefixTree::Match match = pool_.tree().find(entry.tenant, entry.reusable());
    const std::int64_t claim = match.length + (kTokensPerStepWaited * (steps_ - entry.arrival));
    if (best != waiting_.end() && claim <= best_claim) continue;
    if (waits_for_shared_prefix(entry, match.length)) continue;
    best = candidate;
    best_match = match;
    best_claim = claim;
  }
  // Nobody overtakes the best claim while it does not fit, or a long prompt might never start.
  if (best == waiting_.end()) return false;
  Entry& entry = best->second;
  const int needed = entry.size() - best_match.length + pool_.tree().idle_cells_in(best_match);
  if (needed + unsent() + (kHeadroom * running()) > pool_.room()) return false;

  entry.trail.open(pool_, entry.tenant, best_match);
  entry.has_sampled = false;
  entry.to_prefill = entry.unsent();
  entry.chunks_sent = 0;
  plan_checkpoints(entry, best_match);
  scheduled.admitted.push_back({best->first, best_match.length});
  running_.insert(waiting_.extract(best));
  return true;
}

/// Adds up to `count` rows, stopping at a checkpoint, and returns how many.
int Scheduler::add_rows(RequestId id, Entry& entry, int count, ScheduledStep& scheduled) {
  if (!entry.checkpoints.empty()) {
    count = std::min(count, *entry.checkpoints.begin() - entry.trail.sent());
  }
  if (entry.is_scored) {
    const int others = static_cast<int>(scheduled.sampled.size());
    count = std::min(count, kMostExtraSamples - others);
  }
  if (count <= 0) return 0;
  std::vector<Row>& rows = scheduled.step.rows;
  entry.trail.send(count, scheduled.step);
  for (int i = static_cast<int>(rows.size()) - count; i < std::ssize(rows); ++i) {
    rows[i].sampled |= entry.is_scored;
    if (rows[i].sampled) scheduled.sampled.push_back({id, i, rows[i].position, entry.epoch});
  }
  return count;
}

/// Decoding requests travel in one group for each stage: every stage then has work, and no
/// stage reads its weights more often than it must.
int Scheduler::decoding_group() const {
  const auto decoding =
      std::ranges::count_if(running_, [](const auto& item) { return !item.second.prefills(); });
  return divide_up(static_cast<int>(decoding), pacer_.limits().stages);
}

void Scheduler::add_decoding(int room, ScheduledStep& scheduled) {
  if (std::ranges::count(in_flight_, true, &InFlight::decodes) >= pacer_.limits().stages) return;
  std::vector<Entries::value_type*> group;
  const int most = decoding_group();
  int spare = room;
  for (auto& item : running_) {
    if (item.second.prefills() || item.second.unsent() == 0 || std::ssize(group) == most) continue;
    group.push_back(&item);
    spare -= item.second.unsent();
  }
  spare = std::min(spare, room_for_guesses());
  for (auto* const item : group) {
    Entry& entry = item->second;
    const int guesses = guesses_to_send(entry, pacer_.least_chance(most), spare);
    spare -= guesses;
    room -= add_rows(item->first, entry, std::min(room, entry.unsent() + guesses), scheduled);
  }
}

/// Guesses take no cell and no sequence id that a request needs.
int Scheduler::room_for_guesses() const {
  if (!waiting_.empty() && running() < running_limit_) return 0;
  return std::min(kMostExtraSamples, pool_.room() - unsent() - running());
}

int Scheduler::windows_in_flight(RequestId id, const Entry& entry) const {
  return static_cast<int>(std::ranges::count_if(in_flight_, [&](const InFlight& step) {
    return std::ranges::any_of(step.sampled, [&](const ScheduledStep::Sample& sample) {
      return sample.id == id && sample.epoch == entry.epoch;
    });
  }));
}

int Scheduler::guesses_to_send(const Entry& entry, double least_chance, int room) const {
  const Trail& trail = entry.trail;
  if (trail.unsent() > kLongestReplay || !trail.can_send_guesses()) return 0;
  const int end = trail.guesses_sent() + std::min(room, pacer_.window());
  double survival = 1;
  int count = 0;
  for (const Guess& guess : trail.guesses()) {
    survival *= guess.chance;
    if (count >= end || survival < least_chance) break;
    ++count;
  }
  return std::max(0, count - trail.guesses_sent());
}

/// Windows that follow a request's rows in flight, without waiting for their verdict.
void Scheduler::add_later_windows(int room, ScheduledStep& scheduled) {
  double least_chance = pacer_.least_chance(decoding_group());
  if (scheduled.step.rows.empty()) {
    least_chance = std::max(least_chance, pacer_.least_chance_alone());
    if (std::ssize(in_flight_) >= pacer_.depth() && pacer_.limits().window == 0) {
      least_chance = std::max(least_chance, kNearlySure);
    }
  }
  const int logits_left = kMostExtraSamples - static_cast<int>(scheduled.sampled.size());
  room = std::min({room, room_for_guesses(), logits_left});
  const int depth = pacer_.limits().depth > 0 ? pacer_.depth() : pacer_.steps_in_flight();
  for (auto& [id, entry] : running_) {
    if (entry.unsent() > 0 || entry.trail.guesses().empty()) continue;
    const int windows = windows_in_flight(id, entry);
    if (windows == 0 || windows >= depth) continue;
    const int rows = add_rows(id, entry, guesses_to_send(entry, least_chance, room), scheduled);
    scheduled.follows_guesses |= rows > 0;
    room -= rows;
  }
}

Appetite Scheduler::appetite(RequestId id) const {
  const auto found = running_.find(id);
  if (found == running_.end() || !found->second.has_sampled) return {};
  const Trail& trail = found->second.trail;
  const int group = decoding_group();
  Appetite appetite{.least_chance = pacer_.least_chance(group),
                    .trip = pacer_.trip(group),
                    .group = group,
                    .latency = pacer_.latency(),
                    .can_ride = trail.unsent() > 0};
  for (const Guess& guess : trail.guesses()) appetite.survival *= guess.chance;
  if (appetite.can_ride || (pacer_.limits().stages > 1 && pacer_.depth() > 1)) {
    appetite.width =
        pacer_.window() + trail.guesses_sent() - static_cast<int>(trail.guesses().size());
  }
  if (room_for_guesses() <= 0 || !trail.can_send_guesses()) appetite.width = 0;
  return appetite;
}

/// The oldest prompt gets half of a chunk, so that it ends. The rest goes to the shortest first,
/// so that a short question does not wait for a long document.
void Scheduler::add_chunks(int room, ScheduledStep& scheduled) {
  std::vector<Entries::value_type*> prompts;
  Pacer::Prefill prefill;
  for (auto& item : running_) {
    if (!item.second.prefills()) {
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
  room -= add_rows(oldest_id, oldest, std::min(oldest.unsent(), divide_up(room, 2)), scheduled);
  std::ranges::stable_sort(prompts, {}, [](const auto* item) { return item->second.unsent(); });
  for (auto* item : prompts) {
    room -= add_rows(item->first, item->second, std::min(item->second.unsent(), room), scheduled);
  }
}

/// Their operations go with the step after the one whose rows reached them.
void Scheduler::take_checkpoints() {
  for (auto& [id, entry] : running_) {
    if (entry.checkpoints.erase(entry.trail.sent()) > 0) pool_.checkpoint(entry.trail.sequence());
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
  add_later_windows(room - static_cast<int>(rows.size()), scheduled);
  // Operations wait for rows to ride on, while some are sure to come.
  const bool flushes = pool_.has_ops() && in_flight_.empty();
  if (rows.empty() && scheduled.admitted.empty() && !flushes) return std::nullopt;

  scheduled.step.ops = pool_.take_ops();
  take_checkpoints();
  in_flight_.push_back({static_cast<int>(rows.size()), decodes, scheduled.sampled});
  ++steps_;
  return scheduled;
}

void Scheduler::restart() {
  for (auto& [id, entry] : running_) entry.trail.close();
  waiting_.merge(running_);
  for (auto& [id, entry] : waiting_) entry.arrival -= steps_;
  steps_ = 0;
  in_flight_.clear();
  needless_.clear();
  pool_ = KvPool(pool_.limits());
}

void Scheduler::set_stages(int stages) {
  PaceLimits limits = pacer_.limits();
  limits.stages = stages;
  pacer_ = Pacer(std::move(limits));
}

void Scheduler::step_done(const Step& step, std::chrono::nanoseconds trip) {
  in_flight_.pop_front();
  pool_.step_done(step.not_dropped);
  pacer_.observe(step, trip);
}

}  // namespace baton
