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
/// A checkpoint that only marks a prompt's progress is stored this many tokens after the last.
constexpr int kTokensBetweenStoredSteps = 1024;

/// How far apart a prompt's regular checkpoints are.
int checkpoint_interval(int size) { return std::max(256, size / 8); }

}  // namespace

Scheduler::Scheduler(const SchedulerLimits& limits, KvStore* store)
    : running_limit_(limits.running),
      keeps_prompts_whole_(limits.keeps_prompts_whole),
      store_(store),
      pool_(limits.pool, store),
      pacer_(limits.pace) {}

void Scheduler::add(RequestId id, Prompt prompt) {
  std::string call =
      prompt.call.empty() ? std::to_string(raw(id)) : prompt.client + '\n' + prompt.call;
  waiting_.emplace(id, Entry{SequenceState(std::move(prompt.tokens)), std::move(prompt.tenant),
                             std::move(prompt.boundaries), steps_, prompt.is_scored,
                             MediaList(std::move(prompt.media)), std::move(prompt.client),
                             std::move(call), std::move(prompt.adapter_scales)});
}

bool Scheduler::awaits(const ScheduledStep::Sample& sample) const {
  const auto found = running_.find(sample.id);
  return found != running_.end() && found->second.attempt == sample.attempt;
}

/// Call before the request goes back to its settled tokens.
void Scheduler::give_up_rows(RequestId id, Entry& entry) {
  std::int64_t number = steps_ - std::ssize(in_flight_);
  for (const InFlight& step : in_flight_) {
    for (const ScheduledStep::Sample& sample : step.sampled) {
      if (sample.id == id && sample.attempt == entry.attempt &&
          raw(sample.position) >= entry.state.settled()) {
        needless_.push_back({number, sample.row});
      }
    }
    ++number;
  }
  ++entry.attempt;
}

void Scheduler::append(RequestId id, Token token) {
  Entry& entry = running_.at(id);
  if (entry.state.draft_tokens_sent() > 0 && entry.state.draft_tokens().front().token != token) {
    give_up_rows(id, entry);
  }
  entry.state.commit(token);
  entry.has_sampled = true;
  entry.is_scored = false;
}

void Scheduler::remove(RequestId id) {
  if (waiting_.erase(id) > 0) return;
  Entry& entry = running_.at(id);
  give_up_rows(id, entry);
  entry.state.close();
  running_.erase(id);
}

void Scheduler::add_draft_token(RequestId id, DraftToken draft_token) {
  (running_.contains(id) ? running_ : waiting_).at(id).state.add_draft_token(draft_token);
}

const SequenceState& Scheduler::state(RequestId id) const {
  return (running_.contains(id) ? running_ : waiting_).at(id).state;
}

int Scheduler::unsent() const {
  int tokens = 0;
  for (const auto& [id, entry] : running_) tokens += entry.unsent();
  return tokens;
}

void Scheduler::requeue(Entries::iterator running) {
  Entry& entry = running->second;
  give_up_rows(running->first, entry);
  entry.state.close();
  entry.restore.reset();
  entry.confirmed = 0;
  waiting_.insert(running_.extract(running));
}

void Scheduler::preempt(Entries::iterator running) {
  requeue(running);
  ++preemptions_;
}

/// What the windowed layers hold now, for the running requests and perhaps the idle sequences.
int Scheduler::window_cells(bool with_idle) const {
  std::vector<PrefixTree::Reach> reaches;
  int on_copies = 0;
  for (const auto& [id, entry] : running_) {
    const SequenceState& state = entry.state;
    reaches.push_back(
        {state.sequence(), entry.restore ? entry.restore->blank - state.settled() : 0});
    if (!entry.restore) on_copies += state.sent() - state.settled();
  }
  if (with_idle) {
    for (const PrefixTree::Idle& idle : pool_.tree().idle()) reaches.push_back({idle.sequence});
  }
  return pool_.tree().window_cells(pool_.limits().window, reaches) + on_copies;
}

void Scheduler::preempt_until_all_fit() {
  while (unsent() > pool_.room()) preempt(best_placed());
  while (pool_.limits().window > 0 && window_cells(true) > pool_.limits().window_cells) {
    if (!pool_.evict_by_worth()) preempt(best_placed());
  }
}

/// How many of a waiting request's tokens it could take from another, once that has computed them.
int Scheduler::shared_tokens(const Entry& entry, const Entry& other) {
  if (!entry.tenant || other.tenant != entry.tenant) return 0;
  const std::span<const Token> wanted = entry.reusable();
  return entry.media.round_down(
      static_cast<int>(std::ranges::mismatch(wanted, other.state.tokens()).in1 - wanted.begin()));
}

/// True if a running request is about to compute or restore much more of this one's prompt than is
/// cached.
bool Scheduler::waits_for_shared_prefix(Entry& entry, int cached) {
  for (auto& [id, other] : running_) {
    if (!other.prefills()) continue;
    const int shared = shared_tokens(entry, other);
    const int done = other.restore ? other.state.settled() : other.state.sent();
    const bool is_worth_it = shared >= cached + kWorthSharing || shared == entry.awaited_prefix;
    if (shared <= std::max(done, cached) || !is_worth_it) continue;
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
  const int interval = checkpoint_interval(entry.size());
  for (int length = interval; length < entry.size(); length += interval) lengths.insert(length);
  // Another question about the same images.
  if (!entry.media.spans().empty()) lengths.insert(entry.media.spans().back().end());
  for (const int wanted : lengths) {
    const int length = entry.media.round_down(wanted);
    if (length >= entry.state.sent() + kWorthSharing && length < entry.size())
      entry.checkpoints.insert(length);
  }
}

PrefixTree::Match Scheduler::find_prefix(const Entry& entry) const {
  for (std::span<const Token> tokens = entry.reusable();;) {
    const PrefixTree::Match match = pool_.tree().find(entry.tenant, tokens);
    if (entry.media.round_down(match.length) == match.length) return match;
    tokens = tokens.first(entry.media.round_down(match.length));
  }
}

bool Scheduler::has_room_for(const Entry& entry, const PrefixTree::Match& match) const {
  const int own = entry.size() - match.length;
  const int headroom = keeps_prompts_whole_ ? 0 : kHeadroom * running();
  if (own + pool_.tree().idle_cells_in(match) + unsent() + headroom > pool_.room()) return false;
  if (pool_.limits().window == 0) return true;
  std::vector<PrefixTree::Reach> reaches = {
      {match.length > 0 ? std::optional(match.source) : std::nullopt, own}};
  for (const auto& [id, other] : running_)
    reaches.push_back({other.state.sequence(), other.size() - other.state.settled()});
  return pool_.tree().window_cells(pool_.limits().window, reaches) + headroom <=
         pool_.limits().window_cells;
}

/// For `kept`, see `Restore`.
void Scheduler::start(Entries::iterator waiting, const PrefixTree::Match& match,
                      const StoredPrefix& stored, int kept) {
  Entry& entry = waiting->second;
  entry.state.open(pool_, entry.tenant, match);
  if (stored.length > 0) begin_restore(entry, stored, kept);
  entry.has_sampled = false;
  entry.to_prefill = entry.unsent();
  entry.chunks_sent = 0;
  entry.prompt_size = entry.size();
  entry.first_step = steps_;
  entry.confirmed = 0;
  plan_checkpoints(entry, match);
  running_.insert(waiting_.extract(waiting));
}

/// True if it has admitted a request, or pre-empted one to that end.
bool Scheduler::admit_one(ScheduledStep& scheduled) {
  if (waiting_.empty()) return false;
  if (running() >= running_limit_ && !anyone_is_owed_a_place()) return false;
  // Those with the fewest places come first.
  Places fewest(running_limit_ + 1, 0);
  auto best = waiting_.end();
  PrefixTree::Match best_match;
  std::int64_t best_claim = 0;
  for (auto candidate = waiting_.begin(); candidate != waiting_.end(); ++candidate) {
    Entry& entry = candidate->second;
    const Places places = places_of(entry);
    if (places > fewest) continue;
    const PrefixTree::Match match = find_prefix(entry);
    const std::int64_t claim = match.length + (kTokensPerStepWaited * (steps_ - entry.arrival));
    if (places == fewest && claim <= best_claim) continue;
    if (waits_for_shared_prefix(entry, match.length)) continue;
    best = candidate;
    best_match = match;
    best_claim = claim;
    fewest = places;
  }
  // Nobody overtakes the best claim while it does not fit, or a long prompt might never start.
  if (best == waiting_.end()) return false;
  Entry& entry = best->second;
  if (running() >= running_limit_ || !has_room_for(entry, best_match))
    return scheduled.admitted.empty() && make_way_for(entry);
  if (!pool_.can_open()) return false;

  const StoredPrefix stored = find_restorable(entry, best_match.length);
  scheduled.admitted.push_back({best->first, std::max(best_match.length, stored.length)});
  start(best, best_match, stored, 0);
  return true;
}

std::optional<MediaId> Scheduler::wanted_media() const {
  for (const auto& [id, entry] : running_) {
    const MediaList& media = entry.media;
    for (std::size_t index = media.next(entry.state.sent()); index < media.spans().size();
         ++index) {
      if (!media.is_ready(index)) return MediaId{id, index};
    }
  }
  return std::nullopt;
}

void Scheduler::media_is_ready(MediaId id) {
  (running_.contains(id.request) ? running_ : waiting_).at(id.request).media.set_ready(id.index);
}

/// A checkpoint's operations go with the step after the one whose rows reached them.
void Scheduler::take_checkpoint(Entry& entry) {
  const int length = entry.state.sent();
  // A later prompt often parts from this one where the reply starts.
  if (pool_.can_truncate() && entry.state.settled() >= entry.prompt_size)
    pool_.save_tail(entry.state.sequence(), entry.prompt_size - 1, 1);
  if (entry.restore || entry.checkpoints.erase(length) == 0) return;
  const bool is_regular = length % checkpoint_interval(entry.prompt_size) == 0 &&
                          length != entry.prompt_size - 1 &&
                          std::ranges::count(entry.boundaries, length) == 0;
  pool_.save_tail(entry.state.sequence(), length,
                  is_regular ? kTokensBetweenStoredSteps : kWorthSharing);
  pool_.checkpoint(entry.state.sequence());
}

void Scheduler::note_sent(const ScheduledStep& scheduled) {
  InFlight& sent = in_flight_.emplace_back(
      InFlight{static_cast<int>(scheduled.step.rows.size()), scheduled.decodes, scheduled.sampled,
               charged_rows(scheduled), scheduled.step.load_bytes()});
  for (const auto& [id, entry] : running_) {
    if (!entry.restore) sent.settled.emplace_back(id, entry.state.settled());
  }
  last_restored_ = scheduled.restores.has_value();
  if (!last_restored_) last_had_media_ = scheduled.media.has_value();
  if (epoch_.has_gpu && scheduled.decodes) ++steps_since_shedding_;
  ++steps_;
}

std::optional<ScheduledStep> Scheduler::next() {
  int credit = pacer_.limits().rows_in_flight;
  for (const InFlight& step : in_flight_) credit -= step.rows;
  const int room = std::min(pacer_.limits().step_rows, credit);
  if (std::ssize(in_flight_) >= pacer_.steps_in_flight() || room == 0) return std::nullopt;

  ScheduledStep scheduled;
  const std::vector<Row>& rows = scheduled.step.rows;
  settle_restores();
  save_to_store();
  preempt_until_all_fit();
  while (admit_one(scheduled)) {
  }
  if (!last_restored_) add_restoring(room, scheduled);
  if (!scheduled.restores) add_any_rows(room, scheduled);
  // Those whose turn it is may all be waiting for their images.
  if (!scheduled.restores && rows.empty() && in_flight_.empty()) {
    shares_.forgive();
    add_any_rows(room, scheduled);
  }
  if (rows.empty() && last_restored_) add_restoring(room, scheduled);
  // Operations wait for rows to ride on, while some are sure to come.
  const bool flushes = pool_.has_ops() && in_flight_.empty();
  if (rows.empty() && !scheduled.restores && scheduled.admitted.empty() && !flushes)
    return std::nullopt;

  scheduled.step.ops = pool_.take_ops();
  for (auto& [id, entry] : running_) take_checkpoint(entry);
  note_sent(scheduled);
  return scheduled;
}

void Scheduler::restart() {
  for (auto& [id, entry] : running_) entry.state.close();
  waiting_.merge(running_);
  for (auto& [id, entry] : waiting_) {
    entry.arrival -= steps_;
    entry.last_step = -1;
    entry.restore.reset();
  }
  steps_ = 0;
  in_flight_.clear();
  needless_.clear();
  if (store_ != nullptr) store_->abandon_saves();
  pool_ = KvPool(pool_.limits(), store_);
}

void Scheduler::begin_epoch(EpochTraits epoch) {
  epoch_ = std::move(epoch);
  PaceLimits limits = pacer_.limits();
  limits.stages = epoch_.stages;
  pacer_ = Pacer(std::move(limits));
  if (!epoch_.kept_layers.empty()) resume_on_kept_stages();
  for (auto& [id, entry] : waiting_) entry.confirmed = 0;
}

void Scheduler::step_done(const Step& step, std::chrono::nanoseconds trip) {
  TimeShares::Calls served;
  for (const auto& [call, rows] : in_flight_.front().charged_rows) {
    served.insert(call);
    shares_.charge(call, Seconds(trip) * rows / in_flight_.front().rows);
  }
  shares_.step_done(served, trip);
  for (const auto& [id, length] : in_flight_.front().settled) {
    const auto found = running_.find(id);
    if (found != running_.end() && found->second.first_step <= steps_ - std::ssize(in_flight_))
      found->second.confirmed = length;
  }
  in_flight_.pop_front();
  pool_.step_done(step.not_dropped);
  pacer_.observe(step, trip);
}

}  // namespace baton
