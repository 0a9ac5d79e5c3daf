#include "engine/job_table.h"

#include "base/fail.h"
#include "engine/speculation/proposers.h"

namespace baton {

namespace {

/// A request that loses this many epochs in a row may well be what ends them.
constexpr int kMostSetbacks = 8;

SchedulerLimits scheduler_limits(const ServedModel& model, const ExecutorLimits& limits) {
  const EngineOptions& options = model.options;
  const int step_rows = limits.stage.step_rows;
  const int credit_rows = Step::kCreditBytes / static_cast<int>(sizeof(float)) / limits.widest_row;
  return {options.parallel,
          limits.kv_pool,
          {1, step_rows, std::max(step_rows, credit_rows), options.chunk_tokens,
           options.speculation.window, options.speculation.depth},
          model.file.pools()};
}

}  // namespace

JobTable::JobTable(const ServedModel& model, Executor& executor, const Proposer::Reply& reply)
    : running_limit_(model.options.parallel),
      scheduler_(scheduler_limits(model, executor.limits()), executor.kv_store()),
      speculator_(
          scheduler_,
          make_proposers(model.options, model.vocabulary, model.draft.get(), executor, reply),
          model.options.speculation),
      totals_{.kv_tokens = executor.limits().stage.context_tokens} {}

Job* JobTable::find(RequestId id) {
  const auto found = jobs_.find(id);
  return found == jobs_.end() ? nullptr : found->second.get();
}

void JobTable::add(RequestId id, std::unique_ptr<Job> job, bool is_outage) {
  Job& added = *jobs_.emplace(id, std::move(job)).first->second;
  const bool must_queue =
      is_outage || scheduler_.running() + scheduler_.waiting() >= running_limit_;
  response_cache_.serve(added, must_queue);
  totals_.tokens_generated += added.output().size();
  scheduler_.add(id, added.to_compute());
  if (added.has_ended()) return remove(id);
  // Proposers know only tokens.
  if (added.tiles().empty()) speculator_.add(added.info(), added.longest());
}

/// A token is always sampled from the model's own logits. If it equals the draft token that was
/// sent behind it, the next logits are already on their way.
void JobTable::advance(RequestId id, std::span<const float> logits, LastHiddenState last_hidden) {
  Job& job = at(id);
  const SequenceState& state = scheduler_.state(id);
  const std::size_t before = job.output().size();
  setbacks_.erase(id);
  if (before == 0) response_cache_.remember_logits(job, logits);
  job.advance(logits, state.draft_tokens_sent() > 0
                          ? std::optional(state.draft_tokens().front().token)
                          : std::nullopt);
  if (job.output().size() > before) {
    ++totals_.tokens_generated;
    speculator_.verify(id, job.output().back(), std::move(last_hidden));
    scheduler_.append(id, job.output().back());
  }
  if (job.has_ended()) remove(id);
}

void JobTable::end(RequestId id, const std::optional<Error>& error) {
  Job* const job = find(id);
  if (job == nullptr) return;
  error ? job->fail(*error) : job->finish(FinishReason::kCancelled);
  remove(id);
}

Clock::time_point JobTable::expire(const Deadlines& deadlines) {
  const Clock::time_point now = Clock::now();
  Clock::time_point next = now + std::chrono::hours(1);
  for (auto place = jobs_.begin(); place != jobs_.end();) {
    const auto& [id, job] = *place++;
    if (const Clock::time_point deadline = deadlines.of(*job); now < deadline) {
      next = std::min(next, deadline);
    } else {
      end(id, deadlines.explain(*job));
    }
  }
  return next;
}

void JobTable::restart(const Outage& outage) {
  for (auto place = jobs_.begin(); place != jobs_.end();) {
    const auto& [id, job] = *place++;
    if (!job->was_admitted() || ++setbacks_[id] < kMostSetbacks) continue;
    end(id,
        Error(ErrorKind::kUnavailable,
              fmt::format(
                  "the ring broke {} times without giving this request a token; the last time, {}",
                  kMostSetbacks, outage.reason)));
  }
  scheduler_.restart();
}

void JobTable::remove(RequestId id) {
  const std::unique_ptr<Job> job = std::move(jobs_.extract(id).mapped());
  speculator_.remove(id, scheduler_.state(id).tokens());
  scheduler_.remove(id);
  response_cache_.remember_output(*job);
  setbacks_.erase(id);
  ++totals_.requests_ended;
  totals_.tokens_cached += job->summary().cached_tokens;
  totals_.tokens_drafted += job->summary().drafted_tokens;
  totals_.tokens_accepted += job->summary().accepted_tokens;
}

EngineStatus JobTable::status() const {
  const PrefixTree& tree = scheduler_.pool().tree();
  EngineStatus status = totals_;
  status.running_requests = scheduler_.running();
  status.queued_requests = scheduler_.waiting();
  status.kv_tokens_used = scheduler_.cells_held();
  status.kv_tokens_idle = tree.cells() - tree.cells_in_use();
  status.busy_sequences = scheduler_.pool().busy_sequences();
  status.preemptions = scheduler_.preemptions();
  status.tokens_restored = scheduler_.tokens_restored();
  status.kv_store_is_saving = scheduler_.is_saving();
  return status;
}

}  // namespace baton
