#pragma once

#include <map>
#include <memory>

#include "engine/deadlines.h"
#include "engine/response_cache.h"
#include "engine/speculation/speculator.h"

namespace baton {

/// The jobs that have arrived and not ended. Keeps the scheduler, the speculator and the response
/// cache in line with them. For the generation loop's thread.
class JobTable {
 public:
  /// The proposers answer through `reply`. `model` and `executor` must outlive the table.
  JobTable(const ServedModel& model, Executor& executor, const Proposer::Reply& reply);

  Scheduler& scheduler() { return scheduler_; }
  Speculator& speculator() { return speculator_; }
  bool empty() const { return jobs_.empty(); }
  Job& at(RequestId id) { return *jobs_.at(id); }
  /// Null if the job has ended.
  Job* find(RequestId id);

  void add(RequestId id, std::unique_ptr<Job> job, bool is_outage);
  /// Samples the job's next token, which may end it.
  void advance(RequestId id, std::span<const float> logits, LastHiddenState last_hidden);
  /// Fails the job or, with no error, finishes it as cancelled. It may have ended already.
  void end(RequestId id, const std::optional<Error>& error);
  /// Fails the jobs whose time is up, and returns when the next one's will be.
  Clock::time_point expire(const Deadlines& deadlines);
  /// The epoch has ended. Jobs keep their tokens, sampler and grammar, and wait to be restored or
  /// recomputed.
  void restart(const Outage& outage);
  /// Fails every job, since the engine is going.
  void abandon() { jobs_.clear(); }

  /// The requests, the KV pool and the totals.
  EngineStatus status() const;

 private:
  void remove(RequestId id);

  const int running_limit_;
  Scheduler scheduler_;
  Speculator speculator_;
  ResponseCache response_cache_;
  std::map<RequestId, std::unique_ptr<Job>> jobs_;
  /// The epochs that each request has lost since its last token.
  std::map<RequestId, int> setbacks_;
  EngineStatus totals_;
};

}  // namespace baton
