#include "head/pipeline.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "head/first_layout.h"
#include "head/store_settings.h"

namespace baton {

namespace {

using namespace std::chrono_literals;

/// A worker whose connection has broken is waited for by this share of what recomputing would take.
constexpr double kPatienceForRecompute = 0.1;
/// An outage counts as stuck after this many rings that could not be loaded.
constexpr int kAttemptsBeforeStuck = 3;
/// A ring that is never idle changes after so many of `Timings::idle`, or after so many times the
/// pause that this will cause.
constexpr int kWaitWhileBusy = 5;
constexpr int kAttemptsAtStart = 20;

std::vector<std::shared_ptr<WorkerSession>> sessions_of(const std::vector<Peer>& workers) {
  std::vector<std::shared_ptr<WorkerSession>> sessions(workers.size());
  std::ranges::transform(workers, sessions.begin(), &Peer::session);
  return sessions;
}

}  // namespace

Pipeline::Pipeline(const ModelFile& model, const ModelFile* draft, EngineOptions options,
                   WorkerPool& pool, StageFactory make_stage, const Sharing* sharing)
    : model_(model),
      options_(std::move(options)),
      pool_(pool),
      make_stage_(std::move(make_stage)),
      placer_(model, draft, options_, false, sharing),
      head_([this](Step step) { take_back(std::move(step)); }, pool.changes()) {
  for (int attempt = 1; !ring_; ++attempt) {
    Layout layout;
    try {
      layout = await_first_layout(placer_, pool_, options_, sharing == nullptr);
      begin_epoch(layout, {});
      limits_ = layout.limits;
    } catch (const StageOutOfMemory& failure) {
      if (attempt == kAttemptsAtStart) throw;
      placer_.conclude(false);
      placer_.plan_less(layout, failure);
    } catch (const WorkerLost& lost) {
      if (lost.cause == Disconnect::Kind::kFailed || attempt == kAttemptsAtStart) throw;
      placer_.conclude(false);
      log::warning("{}; starting again", lost.what());
    }
  }
  placer_.fix_context(limits_.stage.context_tokens);
  // What the callback uses may not live beyond the start.
  options_.on_progress = {};
}

std::shared_ptr<Epoch> Pipeline::start(Listener listener) {
  listener_ = std::move(listener);
  {
    const std::scoped_lock lock(news_mutex_);
    on_store_news_ = listener_.on_store_news;
  }
  std::shared_ptr<Epoch> first = ring_;
  supervisor_ = std::jthread([this](const std::stop_token& stop) { supervise(stop); });
  return first;
}

void Pipeline::close() {
  supervisor_ = {};
  if (ring_) ring_->close();
  head_.close();
  const std::scoped_lock lock(news_mutex_);
  on_store_news_ = {};
}

void Pipeline::describe(EngineStatus& status) const {
  status_.describe(pool_.membership(), status);
  if (!store_) return;
  status.kv_store_bytes = store_->bytes();
  status.kv_store_limit_bytes = options_.kv_store.most_bytes;
}

/// On the thread of the head's stage, which has just run the step.
void Pipeline::take_back(Step step) {
  for (KvSaved& part : std::exchange(step.saved, {}))
    store_->take(std::move(part), static_cast<int>(step.times.size()));
  status_.count_step(step);
  listener_.on_step(std::move(step));
}

void Pipeline::open_store(const Layout& layout) {
  const std::optional<KvShape> shape = own_.stage->kv_shape();
  if (!shape) return log::info("the KV store is off, since it cannot save this model's caches");
  store_ =
      std::make_unique<DiskStore>(store_settings(model_, options_, layout.limits, *shape), [this] {
        const std::scoped_lock lock(news_mutex_);
        if (on_store_news_) on_store_news_();
      });
}

void Pipeline::note_load(bool is_idle, std::chrono::duration<double> recompute_time) {
  idle_since_ = is_idle ? std::min(idle_since_.load(), Clock::now()) : Clock::time_point::max();
  recompute_time_ = std::chrono::duration_cast<Clock::duration>(recompute_time);
  pool_.set_extra_patience(
      std::chrono::duration_cast<Clock::duration>(kPatienceForRecompute * recompute_time));
}

void Pipeline::supervise(const std::stop_token& stop) {
  for (State state = State::kServing;;) {
    const std::uint64_t count = pool_.changes().count();
    const bool serves = state == State::kServing || state == State::kChanging;
    const Membership members = serves ? pool_.membership() : pool_.await_returns(stop);
    if (stop.stop_requested()) return;
    const State before = std::exchange(state, next_state(state, members, stop));
    if (state != before || state == State::kMending || state == State::kRebuilding) continue;
    // Nothing notifies when the last request has ended.
    const Clock::duration pause = state == State::kChanging ? pool_.timings().idle / 20 : 1s;
    pool_.changes().wait(count, stop, Clock::now() + pause);
  }
}

Pipeline::State Pipeline::next_state(State state, const Membership& members,
                                     const std::stop_token& stop) {
  switch (state) {
    case State::kServing:
    case State::kChanging: {
      if (std::string failure = head_.failure(); !failure.empty()) {
        end_epoch({std::move(failure), "head"});
        return State::kRebuilding;
      }
      if (ring_->is_broken() || head_.has_lost_group()) {
        // The change is weighed again after the mending.
        if (state == State::kChanging) planned_for_.reset();
        ring_->disconnect(placer_.unreachable());
        return State::kMending;
      }
      release_leavers(members);
      const std::vector<Peer> wanted = staying(members);
      const bool is_prepared = planned_for_ == sessions_of(wanted) ? state == State::kChanging
                                                                   : prepare_change(wanted, stop);
      // The plan is made anew when the layers move.
      placer_.conclude(false);
      const Peer* const leaver = find_leaving_stage();
      if (!is_prepared && leaver == nullptr) return State::kServing;
      if (state == State::kServing) changing_since_ = Clock::now();
      if (ring_->is_broken() || !is_time_to_change(leaver != nullptr)) return State::kChanging;
      end_epoch({leaver != nullptr ? fmt::format("the worker {} is leaving", leaver->name)
                                   : "the workers have changed"});
      return State::kRebuilding;
    }
    case State::kMending:
      if (std::optional<Downtime> loss = replace_sessions(members)) {
        end_epoch(std::move(*loss));
        return State::kRebuilding;
      }
      if (!reconnect(stop)) return State::kMending;
      if (!ring_->has_groups()) return State::kServing;
      end_epoch({"a link of a ring with groups broke"});
      return State::kRebuilding;
    case State::kRebuilding:
      release_leavers(members);
      rebuild(members, stop);
      if (ring_) return State::kServing;
      placer_.conclude(false);
      return downtime_.shortfall.empty() ? State::kRebuilding : State::kStarved;
    case State::kStarved:
      release_leavers(members);
      if (planned_for_ != sessions_of(staying(members, true)) ||
          planned_for_room_ != placer_.room_changes()) {
        return State::kRebuilding;
      }
      report(explain_shortfall(members));
      return State::kStarved;
  }
  return state;
}

bool Pipeline::is_time_to_change(bool has_leaver) const {
  const Clock::time_point now = Clock::now();
  const Clock::duration idle = pool_.timings().idle;
  return idle_since_.load() <= now - (has_leaver ? 0s : idle) ||
         now >= changing_since_ + (kWaitWhileBusy * std::max(idle, recompute_time_.load()));
}

StageLoader Pipeline::loader(const Layout& layout, std::function<bool()> is_cancelled) {
  const auto on_sent = [this](const Peer& worker, std::uint64_t bytes) {
    status_.count_bytes(worker, bytes);
  };
  return {model_, options_, layout, {on_sent, std::move(is_cancelled)}};
}

/// False at a stop.
bool Pipeline::begin_epoch(const Layout& layout, const std::stop_token& stop) {
  model_.check_unchanged();
  const std::vector<Peer> planned = layout.planned_workers();
  for (const Peer& worker : pool_.membership().present) {
    if (std::ranges::count(planned, worker.session, &Peer::session) == 0) worker.session->unload();
  }
  // In lockstep, every stage must have each token in the same cell.
  if (std::ranges::any_of(layout.slices, [](const CheckedSlice& slice) {
        return slice.cuts.entry && slice.cuts.entry->in_lockstep;
      })) {
    earlier_tickets_.clear();
    own_.has_kept_cache = false;
  }
  auto workers = loader(layout, [&] {
                   return stop.stop_requested();
                 }).load(own_, make_stage_, earlier_tickets_);
  if (!workers) return false;
  model_.check_unchanged();
  placer_.conclude(true);
  const bool is_first = limits_.stage.sequences == 0;
  if (is_first && layout.limits.stage.stores && !store_) open_store(layout);
  EpochTraits traits = traits_of(layout);
  for (std::size_t i = 0; i < workers->size(); ++i) {
    if ((*workers)[i].has_kept_cache && !earlier_tickets_.empty())
      traits.kept_layers.push_back(layout.slices[i].layers);
  }
  // The head also has the prediction layer's pieces, which are numbered after all others.
  if (own_.has_kept_cache) traits.kept_layers.push_back({own_.layers.begin, 2 * kMaxLayers});
  if (!traits.kept_layers.empty()) {
    log::info("{} of {} stages have kept their KV caches", traits.kept_layers.size(),
              traits.stages);
  }
  auto ring = std::make_shared<Ring>(model_, head_, pool_.changes(), store_.get(), layout,
                                     std::move(*workers), std::move(traits));
  if (!ring->connect(placer_.unreachable(), stop)) return false;
  own_.stage->join(ring->exchange());
  head_.begin(std::move(own_.stage), layout.plan.groups.size() > 1 ? layout.link : LinkLimits());
  status_.begin_epoch(layout, ring->workers());
  ring_ = std::move(ring);
  planned_for_ = sessions_of(layout.workers);
  return true;
}

void Pipeline::end_epoch(Downtime downtime) {
  downtime_ = std::move(downtime);
  log::write(downtime_.lost.empty() ? log::Level::kInfo : log::Level::kWarning, downtime_.cause);
  const bool can_keep = store_ && store_->shape().can_keep;
  earlier_tickets_.clear();
  for (const WorkerStage& stage : ring_->workers()) {
    if (can_keep) earlier_tickets_.push_back(stage.ticket);
  }
  std::exchange(ring_, nullptr)->close();
  status_.end_epoch(downtime_.lost);
  report({downtime_.cause + "; a new ring is being assembled"});
  own_.stage = head_.end();
  own_.has_kept_cache = can_keep && own_.stage != nullptr && own_.shares.empty();
}

/// Gives the ring the new session of each worker that has come back as the stage that it was. If
/// some worker has not, tells which.
std::optional<Pipeline::Downtime> Pipeline::replace_sessions(const Membership& members) {
  for (WorkerStage& stage : ring_->workers()) {
    const std::optional<Disconnect> why = stage.worker.session->state().disconnect;
    if (!why) continue;
    const auto again = std::ranges::find(members.present, stage.ticket, [](const Peer& one) {
      return one.session->greeting().ticket;
    });
    if (again == members.present.end() || why->kind == Disconnect::Kind::kFailed) {
      return Downtime{fmt::format("lost the worker {}: {}", stage.worker.name, why->reason),
                      stage.worker.name};
    }
    stage.worker.session = again->session;
  }
  return std::nullopt;
}

/// For a ring with groups, only makes sure that no worker has been lost.
bool Pipeline::reconnect(const std::stop_token& stop) {
  try {
    if (ring_->has_groups()) {
      ring_->call_roll();
      return true;
    }
    if (!ring_->connect(placer_.unreachable(), stop)) return false;
    status_.count_mending(ring_->workers());
    return true;
  } catch (const WorkerLost& lost) {
    log::write(log::Level::kDebug, lost.what());
    ring_->disconnect(placer_.unreachable());
    return false;
  }
}

/// Makes one attempt at a new ring, and notes in `downtime_` how that failed, if it did.
void Pipeline::rebuild(const Membership& members, const std::stop_token& stop) {
  planned_for_ = sessions_of(staying(members, true));
  planned_for_room_ = placer_.room_changes();
  downtime_.shortfall.clear();
  std::optional<Layout> layout;
  try {
    layout = place(members);
    report({downtime_.cause + "; a new ring is being assembled"});
    if (begin_epoch(*layout, stop)) listener_.on_epoch(ring_);
  } catch (const StageOutOfMemory& failure) {
    placer_.plan_less(present(layout), failure);
  } catch (const WorkerLost& lost) {
    log::warning("{}; planning again", lost.what());
    if (++downtime_.failed_attempts >= kAttemptsBeforeStuck) report({lost.what(), true});
  } catch (const std::exception& error) {
    if (layout) {
      log::error("cannot assemble a ring: {}", error.what());
      report(
          {fmt::format("{}, and no new ring can be assembled: {}", downtime_.cause, error.what()),
           true});
      return sleep_for(5s, stop);
    }
    log::error("waiting for workers, since {}", error.what());
    downtime_.shortfall = error.what();
  }
}

/// A last resort is a worker that is unlisted, or is unsteady and no stage yet.
std::vector<Peer> Pipeline::staying(const Membership& members, bool with_last_resorts) const {
  std::vector<Peer> workers = members.present;
  std::erase_if(workers, [&](const Peer& one) {
    const bool is_last_resort = one.is_unlisted || (one.is_unsteady && !is_stage(one));
    return one.session->state().is_leaving || (is_last_resort && !with_last_resorts);
  });
  return workers;
}

Layout Pipeline::place(const Membership& members) {
  try {
    return placer_.place(staying(members), Eviction::kOfIdle);
  } catch (const WorkerLost&) {
    throw;
  } catch (const Error&) {
    if (staying(members).size() == staying(members, true).size()) throw;
    return placer_.place(staying(members, true), Eviction::kOfIdle);
  }
}

/// Whether these workers make another ring. If so, they have fetched its layers, while the present
/// ring went on serving.
bool Pipeline::prepare_change(const std::vector<Peer>& wanted, const std::stop_token& stop) {
  planned_for_ = sessions_of(wanted);
  const auto is_new = [&](const Peer& one) { return !is_stage(one) && !one.has_failed; };
  const bool loses_one = std::ranges::count_if(wanted, [&](const Peer& one) {
                           return is_stage(one);
                         }) < std::ssize(ring_->workers());
  if (!loses_one && std::ranges::none_of(wanted, is_new)) return false;
  try {
    const Layout layout = placer_.place(wanted, Eviction::kNone);
    if (!loses_one && std::ranges::none_of(layout.planned_workers(), is_new)) return false;
    if (loader(layout, [&] { return stop.stop_requested() || ring_->is_broken(); }).prefetch())
      return true;
    planned_for_.reset();
  } catch (const WorkerLost& lost) {
    log::write(log::Level::kDebug, lost.what());
    planned_for_.reset();
  } catch (const std::exception& error) {
    log::warning("the workers have changed, but the ring stays as it is: {}", error.what());
  }
  return false;
}

/// Lets go of the workers that are to leave and are no stages. Those that DNS no longer lists are
/// kept while there is no ring, since a new one may need them.
void Pipeline::release_leavers(const Membership& members) {
  for (const Peer& worker : members.present) {
    if (!is_stage(worker) && (worker.session->state().is_leaving || (worker.is_unlisted && ring_)))
      worker.session->release();
  }
}

const Peer* Pipeline::find_leaving_stage() {
  for (const WorkerStage& stage : ring_->workers()) {
    if (stage.worker.session->state().is_leaving) return &stage.worker;
  }
  return nullptr;
}

bool Pipeline::is_stage(const Peer& worker) const {
  return ring_ && std::ranges::any_of(ring_->workers(), [&](const WorkerStage& stage) {
           return stage.worker.session == worker.session;
         });
}

Outage Pipeline::explain_shortfall(const Membership& members) const {
  std::string missing;
  for (const MissingWorker& one : members.missing)
    missing += fmt::format("the worker {} is missing ({}), ", one.name, one.why.reason);
  if (missing.empty() &&
      std::ranges::count(staying(members, true), downtime_.lost, &Peer::name) > 0)
    return {"the workers are back, but " + downtime_.shortfall, true};
  // A worker removed from DNS is forgotten, not reported as missing.
  return {
      (missing.empty() ? downtime_.cause + ", " : missing) + "and the rest cannot hold the model",
      true};
}

void Pipeline::report(Outage outage) {
  Outage& last = downtime_.reported;
  if (outage.reason != last.reason || outage.is_stuck != last.is_stuck)
    listener_.on_outage(last = std::move(outage));
}

}  // namespace baton
