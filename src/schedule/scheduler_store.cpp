// The part of the scheduler that restores requests from the KV store.
//
// A restore sends blank rows, which only take cells, and then loads, which fill them. Until the
// last load has left, no other request can fork what it restores.

#include <algorithm>

#include "schedule/scheduler.h"

namespace baton {
namespace {

/// Fewer tokens than this are not worth the two further steps.
constexpr int kWorthRestoring = 16;
/// Estimates this close are a tie, which goes to the store, since that leaves the cores to others.
constexpr Seconds kTie(0.1);
constexpr std::size_t kLoadBytesInFlight = 16 << 20;
/// On a GPU, an idle prefix leaves after one to two times this many steps of others' decoding. A
/// short request on the side then does not cost a long conversation its place.
constexpr int kStepsBetweenSheddings = 128;

}  // namespace

Seconds Scheduler::transfer_time(double bytes) const {
  return Seconds(bytes * ((1 / store_->bytes_per_second()) + epoch_.link_seconds_per_byte));
}

/// What restoring the tokens [begin, end) saves over computing them. It pays if that is above 0.
Seconds Scheduler::gain_of_restoring(int begin, int end) const {
  if (end < begin + kWorthRestoring) return {};
  const Seconds row = pacer_.row_time() > Seconds::zero() ? pacer_.row_time() : epoch_.row_time;
  return (row * (end - begin)) + kTie - transfer_time(store_->shape().bytes(begin, end, true));
}

Seconds Scheduler::recompute_time() const {
  const int cells = pool_.cells_in_use();
  const Seconds computing = cells * pacer_.row_time();
  return store_ != nullptr
             ? std::min(computing, transfer_time(store_->shape().bytes(0, cells, true)))
             : computing;
}

StoredPrefix Scheduler::find_in_store(const Entry& entry, int held, bool may_wait) const {
  for (std::span<const Token> tokens = entry.reusable();;) {
    StoredPrefix found =
        find_stored(*store_, present(entry.tenant), tokens, held, !pool_.can_truncate(), may_wait);
    const int length = entry.media.round_down(found.length);
    if (length == std::exchange(found.length, length) || pool_.can_truncate()) return found;
    tokens = tokens.first(length);
  }
}

/// What is best restored of a request that already has `held` tokens. The length may be 0.
StoredPrefix Scheduler::find_restorable(const Entry& entry, int held) const {
  if (store_ == nullptr || !entry.tenant) return {};
  StoredPrefix best;
  Seconds most{};
  for (const bool may_wait : {false, true}) {
    if (may_wait && !store_->is_saving()) break;
    StoredPrefix found = find_in_store(entry, held, may_wait);
    // A block that is still on its way may be behind all the others.
    const Seconds gain =
        gain_of_restoring(held, found.length) - transfer_time(may_wait ? store_->owed_bytes() : 0);
    if (gain > std::exchange(most, std::max(most, gain))) best = std::move(found);
  }
  return best;
}

/// The stages that have kept their caches still have the first `kept` tokens.
void Scheduler::begin_restore(Entry& entry, const StoredPrefix& stored, int kept) {
  const int held = entry.state.sent();
  std::vector<WantedBlock> blocks;
  int begin = held / kBlockTokens * kBlockTokens;
  for (const BlockName& name : stored.blocks) {
    if (begin > stored.length || (begin == stored.length && pool_.can_truncate())) break;
    const int end = begin + name.tokens;
    blocks.push_back({name,
                      {entry.state.sequence(), begin, end, held, stored.length},
                      begin < kept ? epoch_.kept_layers : std::vector<LayerRange>()});
    begin = end;
  }
  entry.restore = {store_->read(std::move(blocks)), held, kept};
  entry.state.begin_restore(stored.length);
}

/// Starts the requests that ran in the last epoch again, on the sequences that they had.
void Scheduler::resume_on_kept_stages() {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto place = next++;
    Entry& entry = place->second;
    if (entry.confirmed == 0 || !entry.media.spans().empty()) continue;
    // Two that share a prefix must share its cells on the new stages too, or they might not fit.
    const bool shares = std::ranges::any_of(running_, [&](const auto& item) {
      return shared_tokens(entry, item.second) >= kBlockTokens;
    });
    if (shares || !has_room_for(entry, {})) continue;
    const StoredPrefix stored = find_restorable(entry, 0);
    if (stored.length == 0) continue;
    // Only blank rows give a sequence a window or a state again.
    const int renewed = pool_.can_truncate() ? 0 : std::max(1, store_->shape().window);
    const int kept =
        std::min(entry.confirmed, stored.length - renewed) / kBlockTokens * kBlockTokens;
    if (kept <= 0) continue;
    pool_.keep(entry.state.sequence(), kept);
    start(place, {}, stored, kept);
  }
  pool_.clear_free_sequences();
}

/// Finishes the restores whose loads have all left. One that has failed waits in the queue again,
/// and will find whatever the store still has.
void Scheduler::settle_restores() {
  for (auto next = running_.begin(); next != running_.end();) {
    const auto place = next++;
    Entry& entry = place->second;
    if (!entry.restore) continue;
    const KvReader::State state = entry.restore->reader->state();
    if (state == KvReader::State::kFailed) {
      requeue(place);
    } else if (state == KvReader::State::kDone && entry.restore->blank == entry.state.sent()) {
      tokens_restored_ += entry.state.sent() - entry.state.settled();
      entry.restore.reset();
      entry.state.finish_restore();
      std::erase_if(entry.checkpoints, [&](int length) { return length < entry.state.sent(); });
      take_checkpoint(entry);
    }
  }
}

void Scheduler::add_blank_rows(Entry& entry, int room, Step& step) const {
  Restore& restore = present(entry.restore);
  const int begin = restore.blank;
  int end = std::min(entry.state.sent(), begin + room);
  if (begin < restore.kept) {
    end = std::min(end, restore.kept);
    step.bystanders = epoch_.kept_layers;
  }
  const int text_end = entry.media.text_end(begin).value_or(end);
  if (text_end <= begin) step.media = entry.media.spans()[entry.media.next(begin)];
  end = std::min(end, step.media ? step.media->end() : text_end);
  step.is_blank = true;
  for (int place = begin; place < end; ++place) {
    step.rows.push_back({entry.state.sequence(), Position{place}});
    step.tokens.push_back(entry.state.tokens()[place]);
  }
  restore.blank = end;
}

void Scheduler::add_restoring(int room, ScheduledStep& scheduled) {
  std::size_t in_flight = 0;
  for (const InFlight& step : in_flight_) in_flight += step.load_bytes;
  for (auto& [id, entry] : running_) {
    if (!entry.restore) continue;
    if (entry.restore->blank < entry.state.sent()) {
      add_blank_rows(entry, room, scheduled.step);
    } else if (in_flight < kLoadBytesInFlight &&
               entry.restore->reader->state() == KvReader::State::kReady) {
      scheduled.step.loads = entry.restore->reader->take();
    } else {
      continue;
    }
    scheduled.restores = id;
    return;
  }
}

/// Must come before a step's rows are chosen.
void Scheduler::save_to_store() {
  if (store_ == nullptr) return;
  for (auto& [id, entry] : running_) {
    // This bounds what a lost stage costs a long reply.
    if (const int length = entry.state.settled(); entry.has_sampled && !pool_.can_truncate()) {
      pool_.save_tail(entry.state.sequence(), length,
                      std::max({2 * kBlockTokens, length / 32, store_->shape().window / 2}));
    }
  }
  pool_.save_all();
  if (!epoch_.has_gpu || steps_since_shedding_ < kStepsBetweenSheddings) return;
  steps_since_shedding_ = 0;
  pool_.shed([this](int length) { return gain_of_restoring(0, length) > Seconds::zero(); });
}

bool Scheduler::is_saving() const {
  return store_ != nullptr && (store_->is_saving() || !in_flight_.empty());
}

}  // namespace baton
