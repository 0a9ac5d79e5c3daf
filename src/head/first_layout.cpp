#include "head/first_layout.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"

namespace baton {

namespace {

/// The workers that the first plan still waits for, in words, if any. Throws if waiting is of no
/// use.
std::string awaited(const Membership& members, const EngineOptions& options, bool is_overdue,
                    Clock::duration waited) {
  // Longer than a worker takes to notice that its head has lost power, and to let go of it.
  constexpr std::chrono::seconds kLongestStaleLease(45);
  const bool outwaits_lease =
      options.worker_wait == std::chrono::milliseconds::max() && waited < kLongestStaleLease;
  const double seconds = in_seconds(options.worker_wait);
  for (const auto& [name, why, leaves_gap, is_one_of_several, has_joined] : members.missing) {
    const bool is_final = why.kind > Disconnect::Kind::kSilent &&
                          ((!is_one_of_several && !has_joined) || is_overdue) &&
                          (!outwaits_lease || why.kind != Disconnect::Kind::kInUse);
    if (leaves_gap && is_final && !members.awaits_first_try) {
      fail(why.kind == Disconnect::Kind::kDuplicate ? ErrorKind::kInvalidArgument
                                                    : ErrorKind::kUnavailable,
           "cannot use the worker {}: {}", name, why.reason);
    }
  }
  const auto gap = std::ranges::find(members.missing, true, &MissingWorker::leaves_gap);
  if (gap != members.missing.end()) {
    std::string others;
    for (const MissingWorker& one : std::span(std::next(gap), members.missing.end())) {
      if (one.leaves_gap) others += (others.empty() ? "; also missing: " : ", ") + one.name;
    }
    if (!is_overdue) return fmt::format("the worker {}: {}{}", gap->name, gap->why.reason, others);
    const std::string flags =
        gap->has_joined ? "--rejoin"
                        : fmt::format("--listen {}{}", gap->name,
                                      options.cluster_key.empty() ? "" : " --cluster-key FILE");
    fail(ErrorKind::kUnavailable,
         "cannot reach the worker {} after {:g} s ({}); start it there with `baton worker {}`{}",
         gap->name, seconds, gap->why.reason, flags, others);
  }
  if (members.present.size() >= options.workers_laid_out()) return "";
  std::string more =
      fmt::format("{} more of the {} workers that the split needs",
                  options.workers_laid_out() - members.present.size(), options.workers_laid_out());
  if (is_overdue) fail(ErrorKind::kUnavailable, "after {:g} s, there are not {}", seconds, more);
  return more;
}

}  // namespace

Layout await_first_layout(Placer& placer, const WorkerPool& pool, const EngineOptions& options,
                          bool may_await_more) {
  using namespace std::chrono_literals;
  if (placer.runs_alone()) return placer.place({});
  const Clock::time_point start = Clock::now();
  std::vector<std::shared_ptr<WorkerSession>> too_few;
  std::string shortfall;
  for (;; sleep_for(10ms)) {
    Membership members = pool.membership();
    std::erase_if(members.present, [](const Peer& one) { return one.is_unlisted; });
    const auto waited = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
    // A worker that is in use takes a while to say so.
    const bool is_overdue =
        waited >= options.worker_wait && (!members.awaits_first_try || waited > 5s);
    std::string missing = awaited(members, options, is_overdue, waited);
    const bool is_partial = !missing.empty() && options.workers_laid_out() == 0 &&
                            options.partial_start_wait && waited >= *options.partial_start_wait;
    if (is_partial || (missing.empty() && !members.awaits_first_try && !members.awaits_return)) {
      try {
        if (is_overdue || shortfall.empty() ||
            !std::ranges::equal(members.present, too_few, {}, &Peer::session)) {
          Layout layout = placer.place(members.present);
          if (is_partial) log::warning("starting without {}", missing);
          return layout;
        }
      } catch (const WorkerLost& lost) {
        if (lost.cause == Disconnect::Kind::kFailed) throw;
      } catch (const Error& error) {
        const bool may_get_more =
            may_await_more && !is_overdue && options.workers_laid_out() == 0 && pool.may_grow();
        if (error.kind() != ErrorKind::kUnavailable || (!is_partial && !may_get_more)) throw;
        shortfall = error.what();
        too_few.clear();
        for (const Peer& one : members.present) too_few.push_back(one.session);
      }
      if (!shortfall.empty())
        missing = fmt::format("{}, since {}", is_partial ? missing : "more workers", shortfall);
    }
    if (missing.empty() || waited < 500ms) continue;
    if (options.on_progress) options.on_progress({"Waiting for " + missing});
    sleep_for(90ms);
  }
}

Trial try_out_layout(const ModelFile& model, const ModelFile* draft, const EngineOptions& options,
                     std::span<const double> factors) {
  Placer placer(model, draft, options, true);
  const WorkerPool pool(options);
  Trial trial;
  try {
    trial.layout.emplace(await_first_layout(placer, pool, options, false)).workers.clear();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable || !placer.has_machines()) throw;
    trial.shortfall = error.what();
  }
  for (const double factor : factors) trial.variants.push_back(placer.try_requantized(factor));
  return trial;
}

}  // namespace baton
