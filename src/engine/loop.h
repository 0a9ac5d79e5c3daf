#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <variant>

#include "base/channel.h"
#include "cluster/ring.h"
#include "engine/fast_hits.h"
#include "engine/job.h"
#include "engine/speculation/speculator.h"
#include "schedule/scheduler.h"

namespace baton {

/// The generation loop. One thread owns the scheduler and the jobs; everything else reaches it
/// as an event. The public methods are for any thread.
class Loop {
 public:
  /// The models and `vocabulary` must outlive the loop. `draft` may be null.
  Loop(const ModelFile& model, const ModelFile* draft, const Vocabulary& vocabulary,
       Assembly stages, const EngineOptions& options);
  ~Loop();

  /// The most tokens that one request can hold.
  int context_tokens() const { return context_tokens_; }
  /// Whether a request's `boundaries` are of any use.
  bool keeps_checkpoints() const { return scheduler_.pool().needs_checkpoints(); }

  Generation submit(Request request);
  EngineStatus status() const;

 private:
  struct Arrival {
    RequestId id;
    std::unique_ptr<Job> job;
  };
  struct Cancellation {
    RequestId id;
  };
  /// A `Step` has come back from the ring, and an `Error` has ended the ring.
  using Event = std::variant<Arrival, Cancellation, Step, Answer, Error>;

  /// What the loop keeps of a step while it is in the ring.
  struct InFlight {
    Clock::time_point submitted;
    std::vector<ScheduledStep::Sample> sampled;
    /// The requests whose prefixes it restores.
    std::vector<RequestId> restored;
  };

  void run(const std::stop_token& stop);
  void handle(Arrival& arrival);
  void handle(const Cancellation& cancellation);
  void handle(const Step& step);
  void handle(const Answer& answer) { speculator_.take(answer); }
  void handle(const Error& error);
  void advance(RequestId id, std::span<const float> logits, Foothold foothold);
  void record(const Step& step, const InFlight& sent);
  /// Fails the jobs that have waited or run too long, and returns when the next one will have.
  Clock::time_point expire_jobs();
  /// Fills the ring. If it has to wait for a proposer, returns when it should try again.
  Clock::time_point issue_steps();
  void issue(ScheduledStep scheduled);
  Job* find_job(RequestId id);
  void remove(RequestId id);
  void publish_status();

  const Vocabulary& vocabulary_;
  const int context_tokens_;
  const int queue_limit_;
  const int running_limit_;
  const bool caches_;
  const std::optional<std::chrono::milliseconds> admission_timeout_;
  /// Shared with generations, which may outlive the loop.
  const std::shared_ptr<Channel<Event>> events_ = std::make_shared<Channel<Event>>();
  std::atomic<std::uint64_t> next_id_{0};

  Scheduler scheduler_;
  HeadStage head_;
  Speculator speculator_;
  FastHits fast_hits_;
  std::map<RequestId, std::unique_ptr<Job>> jobs_;
  std::deque<InFlight> in_flight_;
  std::int64_t steps_returned_ = 0;
  Clock::time_point last_progress_ = Clock::now();
  std::optional<Error> failure_;

  mutable std::mutex status_mutex_;
  EngineStatus status_;
  /// Requests that were accepted and have not ended, including those not yet seen by the loop.
  int accepted_ = 0;

  Ring ring_;
  std::jthread thread_;
};

}  // namespace baton
