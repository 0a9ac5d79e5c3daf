// The part of the scheduler that chooses a step's rows.

#include <algorithm>

#include "schedule/scheduler.h"

namespace baton {
namespace {

/// Tokens that are sent again after a wrong draft token take new draft tokens with them only if
/// they are no more than this. Otherwise a request that is often wrong would send ever more.
constexpr int kLongestCatchUp = 8;
/// A window that has to queue behind a wrong one delays the correction, so it must be this likely.
constexpr double kNearlySure = 0.8;

}  // namespace

/// Adds up to `count` rows of text, stopping at a checkpoint, and returns how many.
int Scheduler::add_rows(RequestId id, Entry& entry, int count, ScheduledStep& scheduled) {
  if (entry.sits_out) return 0;
  if (!entry.checkpoints.empty()) {
    count = std::min(count, *entry.checkpoints.begin() - entry.state.sent());
  }
  if (const std::optional<int> end = entry.media.text_end(entry.state.sent()))
    count = std::min(count, *end - entry.state.sent());
  if (entry.is_scored) {
    const int others = static_cast<int>(scheduled.sampled.size());
    count = std::min(count, kMostExtraSamples - others);
  }
  return count > 0 ? send_rows(id, entry, count, scheduled) : 0;
}

int Scheduler::send_rows(RequestId id, Entry& entry, int count, ScheduledStep& scheduled) {
  std::vector<Row>& rows = scheduled.step.rows;
  entry.state.send(count, scheduled.step);
  if (std::ranges::count(scheduled.requests, id) == 0) scheduled.requests.push_back(id);
  for (int i = static_cast<int>(rows.size()) - count; i < std::ssize(rows); ++i) {
    rows[i].sampled |= entry.is_scored;
    if (rows[i].sampled) scheduled.sampled.push_back({id, i, rows[i].position, entry.attempt});
  }
  return count;
}

/// Decoding requests travel in one group for each stage: every stage then has work, and no
/// stage reads its weights more often than it must.
int Scheduler::decoding_group() const {
  const auto decoding = std::ranges::count_if(
      running_, [](const auto& item) { return !item.second.prefills() && !item.second.sits_out; });
  return divide_up(std::max(1, static_cast<int>(decoding)), pacer_.limits().stages);
}

void Scheduler::add_decoding(int room, ScheduledStep& scheduled) {
  if (std::ranges::count(in_flight_, true, &InFlight::decodes) >= pacer_.limits().stages) return;
  std::vector<Entries::value_type*> group;
  const int most = decoding_group();
  int spare = room;
  for (auto& item : running_) {
    if (item.second.prefills() || item.second.sits_out || item.second.unsent() == 0 ||
        std::ssize(group) == most)
      continue;
    group.push_back(&item);
    spare -= item.second.unsent();
  }
  spare = std::min(spare, room_for_draft_tokens());
  for (auto* const item : group) {
    Entry& entry = item->second;
    const int draft_tokens = draft_tokens_to_send(entry, pacer_.least_chance(most), spare);
    spare -= draft_tokens;
    room -= add_rows(item->first, entry, std::min(room, entry.unsent() + draft_tokens), scheduled);
  }
}

/// Draft tokens take no cell and no sequence id that a request needs.
int Scheduler::room_for_draft_tokens() const {
  if (!waiting_.empty() && running() < running_limit_) return 0;
  int room = pool_.room() - unsent() - running();
  if (const KvPoolLimits& limits = pool_.limits(); limits.window > 0) {
    room =
        std::min(room, limits.window_cells - window_cells(false) - (running() * kLongestCatchUp));
  }
  return std::min(kMostExtraSamples, room);
}

int Scheduler::windows_in_flight(RequestId id, const Entry& entry) const {
  return static_cast<int>(std::ranges::count_if(in_flight_, [&](const InFlight& step) {
    return std::ranges::any_of(step.sampled, [&](const ScheduledStep::Sample& sample) {
      return sample.id == id && sample.attempt == entry.attempt;
    });
  }));
}

int Scheduler::draft_tokens_to_send(const Entry& entry, double least_chance, int room) const {
  const SequenceState& state = entry.state;
  if (state.unsent() > kLongestCatchUp || !state.can_send_draft_tokens()) return 0;
  const int end = state.draft_tokens_sent() + std::min(room, pacer_.window());
  double survival = 1;
  int count = 0;
  for (const DraftToken& draft_token : state.draft_tokens()) {
    survival *= draft_token.chance;
    if (count >= end || survival < least_chance) break;
    ++count;
  }
  return std::max(0, count - state.draft_tokens_sent());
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
  room = std::min({room, room_for_draft_tokens(), logits_left});
  const int depth = pacer_.limits().depth > 0 ? pacer_.depth() : pacer_.steps_in_flight();
  for (auto& [id, entry] : running_) {
    if (entry.unsent() > 0 || entry.state.draft_tokens().empty()) continue;
    const int windows = windows_in_flight(id, entry);
    if (windows == 0 || windows >= depth) continue;
    const int rows =
        add_rows(id, entry, draft_tokens_to_send(entry, least_chance, room), scheduled);
    scheduled.follows_draft_tokens |= rows > 0;
    room -= rows;
  }
}

DraftBudget Scheduler::draft_budget(RequestId id) const {
  const auto found = running_.find(id);
  if (found == running_.end() || !found->second.has_sampled) return {};
  const SequenceState& state = found->second.state;
  const int group = decoding_group();
  DraftBudget budget{.least_chance = pacer_.least_chance(group),
                     .trip = pacer_.trip(group),
                     .group = group,
                     .latency = pacer_.latency(),
                     .can_ride = state.unsent() > 0};
  for (const DraftToken& draft_token : state.draft_tokens()) budget.survival *= draft_token.chance;
  if (budget.can_ride || (pacer_.limits().stages > 1 && pacer_.depth() > 1)) {
    budget.width =
        pacer_.window() + state.draft_tokens_sent() - static_cast<int>(state.draft_tokens().size());
  }
  if (room_for_draft_tokens() <= 0 || !state.can_send_draft_tokens()) budget.width = 0;
  return budget;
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
    if (item.second.sits_out) continue;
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

/// A step is filled only up to the size of a chunk, since its attention costs the square of that.
void Scheduler::add_whole_prompts(int room, ScheduledStep& scheduled) {
  room = std::min(room, pacer_.chunk_rows({}));
  for (auto& [id, entry] : running_) {
    if (scheduled.step.rows.empty() || entry.unsent() <= room)
      room -= add_rows(id, entry, entry.unsent(), scheduled);
  }
}

void Scheduler::add_text(int room, ScheduledStep& scheduled) {
  if (keeps_prompts_whole_) return add_whole_prompts(room, scheduled);
  const std::vector<Row>& rows = scheduled.step.rows;
  add_decoding(room, scheduled);
  scheduled.decodes = !rows.empty();
  add_chunks(room - static_cast<int>(rows.size()), scheduled);
  add_later_windows(room - static_cast<int>(rows.size()), scheduled);
}

void Scheduler::add_any_rows(int room, ScheduledStep& scheduled) {
  const std::vector<Row>& rows = scheduled.step.rows;
  choose_participants(scheduled.step);
  if (!last_had_media_) add_media(room, scheduled);
  if (rows.empty()) add_text(room, scheduled);
  if (rows.empty() && last_had_media_) add_media(room, scheduled);
}

void Scheduler::add_media(int room, ScheduledStep& scheduled) {
  for (auto& [id, entry] : running_) {
    const int sent = entry.state.sent();
    const std::size_t index = entry.media.next(sent);
    if (entry.sits_out || entry.media.text_end(sent).value_or(sent + 1) > sent ||
        !entry.media.is_ready(index))
      continue;
    const MediaSpan& span = entry.media.spans()[index];
    int count = span.end() - sent;
    if (span.is_causal) {
      const Pacer::Prefill prefill{entry.to_prefill, entry.chunks_sent++, running() > 1};
      count = std::min({count, room, pacer_.chunk_rows(prefill)});
    }
    if (count > room) continue;
    send_rows(id, entry, count, scheduled);
    scheduled.step.media = span;
    scheduled.media = {id, index};
    return;
  }
}

}  // namespace baton
