#include "head/pipeline.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// A ring counts as idle after this long without a request.
constexpr auto kIdleRing = 1s;
/// A worker whose connection has broken is waited for by this share of what a replay would take.
constexpr double kPatienceForRecompute = 0.1;
/// An outage counts as stuck after this many rings that could not be assembled.
constexpr int kAttemptsBeforeStuck = 3;

std::vector<Peer> staying(const Membership& roll, bool with_unlisted = false) {
  std::vector<Peer> workers = roll.present;
  std::erase_if(workers, [&](const Peer& one) {
    return one.session->is_leaving() || (one.is_unlisted && !with_unlisted);
  });
  return workers;
}

std::vector<std::shared_ptr<WorkerSession>> sessions_of(const std::vector<Peer>& workers) {
  std::vector<std::shared_ptr<WorkerSession>> sessions(workers.size());
  std::ranges::transform(workers, sessions.begin(), &Peer::session);
  return sessions;
}

}  // namespace

Pipeline::Pipeline(const ModelFile& model, const ModelFile* draft, EngineOptions options,
                   Listener listener)
    : model_(model),
      options_(std::move(options)),
      listener_(std::move(listener)),
      placer_(model, draft, options_, false),
      roster_(options_.workers, dialer_of(options_), changes_),
      head_(model, {.on_step =
                        [this](Step step) {
                          board_.count_step(step);
                          listener_.on_step(std::move(step));
                        },
                    .on_failure =
                        [this](const std::exception& error) {
                          const std::scoped_lock lock(failure_mutex_);
                          own_failure_ = fmt::format("the head's stage failed: {}", error.what());
                          changes_.notify();
                        }}) {
  while (!ring_) {
    try {
      const Layout layout = placer_.place_first(roster_);
      assemble(layout, {});
      limits_ = layout.limits;
      pool_ = layout.pool;
      widest_row_ = layout.widest_row;
    } catch (const WorkerLost& lost) {
      if (lost.ending == Disconnect::Kind::kFailed || ++failed_attempts_ == 10) throw;
      log::warning("{}; starting again", lost.what());
    }
  }
  placer_.settle(limits_.context_tokens);
  // Whatever it calls may not live beyond the start.
  options_.on_progress = {};
}

std::shared_ptr<Ring> Pipeline::start() {
  std::shared_ptr<Ring> first = ring_;
  supervisor_ = std::jthread([this](const std::stop_token& stop) { supervise(stop); });
  return first;
}

void Pipeline::close() {
  supervisor_ = {};
  if (ring_) ring_->close();
  head_.close();
}

void Pipeline::note_load(bool is_idle, std::chrono::duration<double> recompute_time) {
  idle_since_ = is_idle ? std::min(idle_since_.load(), Clock::now()) : Clock::time_point::max();
  roster_.set_extra_patience(
      std::chrono::duration_cast<Clock::duration>(kPatienceForRecompute * recompute_time));
}

StageLoader Pipeline::assembler(const Layout& layout, std::function<bool()> is_needless) {
  const auto on_sent = [this](const Peer& worker, std::uint64_t bytes) {
    board_.count_bytes(worker, bytes);
  };
  return {model_, options_, layout, {options_.on_progress, on_sent, std::move(is_needless)}};
}

void Pipeline::assemble(const Layout& layout, const std::stop_token& stop) {
  const auto is_planned = [&](const Peer& worker) {
    return std::ranges::any_of(layout.plan.stages, [&](const PlannedStage& stage) {
      return stage.machine < layout.workers.size() &&
             layout.workers[stage.machine].session == worker.session;
    });
  };
  for (const Peer& worker : roster_.roll().present) {
    if (!is_planned(worker)) worker.session->unload();
  }
  const auto is_needless = [&] {
    return stop.stop_requested() || std::ranges::any_of(layout.workers, [&](const Peer& one) {
             const std::optional<Disconnect> ending = one.session->ending();
             // One that has failed is about to say why.
             return ending && ending->kind != Disconnect::Kind::kFailed && is_planned(one);
           });
  };
  auto ring = std::make_shared<Ring>(model_, head_, roster_.dialer(), changes_,
                                     assembler(layout, is_needless).load(own_),
                                     layout.slices.back().cuts.entry.value_or(Cut()));
  ring->connect(placer_.unreachable(), stop);
  head_.begin(std::move(own_.stage), layout.link);
  board_.begin_epoch(layout, ring->seats());
  ring_ = std::move(ring);
  considered_ = sessions_of(layout.workers);
  wants_change_ = false;
}

void Pipeline::supervise(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const std::uint64_t count = changes_.count();
    const bool had_ring = ring_ != nullptr;
    if (!ring_) {
      rebuild(stop);
    } else if (std::string failure = take_own_failure(); !failure.empty()) {
      take_down(std::move(failure), "head");
    } else if (ring_->is_broken()) {
      mend(stop);
    } else {
      consider_change(stop);
    }
    // Nothing rings when the last request has ended.
    if (had_ring == (ring_ != nullptr))
      changes_.wait(count, stop, Clock::now() + (wants_change_ ? 50ms : 1000ms));
  }
}

std::string Pipeline::take_own_failure() {
  const std::scoped_lock lock(failure_mutex_);
  return std::exchange(own_failure_, {});
}

/// Goes on with the same KV caches if every worker is still the stage that it was.
void Pipeline::mend(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    ring_->disconnect(placer_.unreachable());
    const Membership roll = roster_.settled_roll(stop);
    if (stop.stop_requested()) return;
    for (WorkerStage& seat : ring_->seats()) {
      const std::optional<Disconnect> ending = seat.worker.session->ending();
      if (!ending) continue;
      const auto again = std::ranges::find(roll.present, seat.ticket, [](const Peer& one) {
        return one.session->greeting().ticket;
      });
      if (again == roll.present.end() || ending->kind == Disconnect::Kind::kFailed) {
        return take_down(fmt::format("lost the worker {}: {}", seat.worker.name, ending->reason),
                         std::string(seat.worker.name));
      }
      seat.worker.session = again->session;
    }
    try {
      ring_->connect(placer_.unreachable(), stop);
      board_.count_mending(ring_->seats());
      return changes_.notify();
    } catch (const WorkerLost& lost) {
      log::write(log::Level::kDebug, lost.what());
    }
  }
}

void Pipeline::take_down(std::string cause, std::string_view lost) {
  log::write(lost.empty() ? log::Level::kInfo : log::Level::kWarning, cause);
  std::exchange(ring_, nullptr)->close();
  board_.end_epoch(lost);
  cause_ = std::move(cause);
  lost_ = lost;
  considered_.reset();
  wants_change_ = false;
  failed_attempts_ = 0;
  outage_ = {};
  report({cause_ + "; a new ring is being assembled"});
  own_.stage = head_.end();
  take_own_failure();
}

void Pipeline::report(Outage outage) {
  if (outage.reason == outage_.reason && outage.is_stuck == outage_.is_stuck) return;
  listener_.on_outage(outage_ = std::move(outage));
}

/// Those whose name no longer stands for them are used only if they are needed.
Layout Pipeline::place(const Membership& roll) {
  try {
    return placer_.place(staying(roll));
  } catch (const WorkerLost&) {
    throw;
  } catch (const Error&) {
    if (staying(roll).size() == staying(roll, true).size()) throw;
    return placer_.place(staying(roll, true));
  }
}

Outage Pipeline::explain_shortfall(const Membership& roll) const {
  std::string missing;
  for (const MissingWorker& one : roll.absent)
    missing += fmt::format("the worker {} is missing ({}), ", one.name, one.why.reason);
  const std::vector<Peer> there = staying(roll, true);
  if (missing.empty() && std::ranges::count(there, lost_, &Peer::name) > 0)
    return {"the workers are back, but " + shortfall_, true};
  // One whose name no longer lists it is not even absent.
  return {(missing.empty() ? cause_ + ", " : missing) + "and the rest cannot hold the model", true};
}

void Pipeline::rebuild(const std::stop_token& stop) {
  const Membership roll = roster_.settled_roll(stop);
  if (stop.stop_requested()) return;
  dismiss(roll);
  const Sessions sessions = sessions_of(staying(roll, true));
  if (considered_ == sessions) return report(explain_shortfall(roll));
  considered_.reset();
  std::optional<Layout> layout;
  try {
    layout = place(roll);
    report({cause_ + "; a new ring is being assembled"});
    assemble(*layout, stop);
    listener_.on_ring(ring_);
  } catch (const WorkerLost& lost) {
    if (stop.stop_requested()) return;
    log::warning("{}; planning again", lost.what());
    if (++failed_attempts_ >= kAttemptsBeforeStuck) report({lost.what(), true});
    changes_.notify();
  } catch (const std::exception& error) {
    if (layout) {
      log::error("cannot assemble a ring: {}", error.what());
      report({fmt::format("{}, and no new ring can be assembled: {}", cause_, error.what()), true});
      return sleep_for(5s, stop);
    }
    log::error("waiting for workers, since {}", error.what());
    considered_ = sessions;
    shortfall_ = error.what();
    report(explain_shortfall(roll));
  }
}

bool Pipeline::is_seated(const Peer& worker) {
  return ring_ && std::ranges::any_of(ring_->seats(), [&](const WorkerStage& seat) {
           return seat.worker.session == worker.session;
         });
}

void Pipeline::dismiss(const Membership& roll) {
  for (const Peer& worker : roll.present) {
    if (!is_seated(worker) && (worker.session->is_leaving() || (worker.is_unlisted && ring_)))
      worker.session->release();
  }
}

/// Takes workers in, and moves off those that are leaving, once that costs no replay.
void Pipeline::consider_change(const std::stop_token& stop) {
  const Membership roll = roster_.roll();
  dismiss(roll);
  const std::vector<Peer> wanted = staying(roll);
  if (considered_ != sessions_of(wanted)) {
    considered_ = sessions_of(wanted);
    wants_change_ = prepare_change(wanted, stop);
  }
  const auto leaver = std::ranges::find_if(
      ring_->seats(), [](const WorkerStage& seat) { return seat.worker.session->is_leaving(); });
  const bool has_leaver = leaver != ring_->seats().end();
  wants_change_ |= has_leaver;
  if (!wants_change_ || ring_->is_broken() ||
      idle_since_.load() > Clock::now() - (has_leaver ? 0s : kIdleRing)) {
    return;
  }
  take_down(has_leaver ? fmt::format("the worker {} is leaving", leaver->worker.name)
                       : "the workers have changed");
}

/// Whether these workers make another ring. If so, they have fetched its layers, while the present
/// one went on serving.
bool Pipeline::prepare_change(const std::vector<Peer>& wanted, const std::stop_token& stop) {
  const auto is_new = [&](const Peer& one) { return !is_seated(one) && !one.has_failed; };
  const bool loses_one = std::ranges::count_if(wanted, [&](const Peer& one) {
                           return is_seated(one);
                         }) < std::ssize(ring_->seats());
  if (!loses_one && std::ranges::none_of(wanted, is_new)) return false;
  try {
    const Layout layout = placer_.place(wanted);
    const bool gains_one = std::ranges::any_of(layout.plan.stages, [&](const PlannedStage& stage) {
      return stage.machine < layout.workers.size() && is_new(layout.workers[stage.machine]);
    });
    if (!loses_one && !gains_one) return false;
    assembler(layout, [&] { return stop.stop_requested() || ring_->is_broken(); }).prefetch();
    return true;
  } catch (const WorkerLost& lost) {
    log::write(log::Level::kDebug, lost.what());
    considered_.reset();
  } catch (const std::exception& error) {
    log::warning("the workers have changed, but the ring stays as it is: {}", error.what());
  }
  return false;
}

}  // namespace baton
