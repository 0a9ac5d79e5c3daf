#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <variant>

#include "base/channel.h"
#include "engine/job.h"
#include "engine/response_cache.h"
#include "engine/served_model.h"
#include "engine/speculation/speculator.h"
#include "head/pipeline.h"
#include "schedule/scheduler.h"

namespace baton {

/// The generation loop. One thread owns the scheduler and the jobs; everything else reaches it
/// as an event. The public methods are for any thread.
class Loop {
 public:
  /// Returns once every stage can serve. The arguments must outlive the loop. `projector` may be
  /// null.
  Loop(const ServedModel& model, Observers& observers, Projector* projector);
  ~Loop();

  /// The most tokens that one request can hold.
  int context_tokens() const { return rules_.context_tokens; }
  /// Whether a request's `boundaries` are of any use.
  bool keeps_checkpoints() const { return keeps_checkpoints_; }

  /// For `second_text`, see `Job`.
  Generation submit(Request request, int second_text = 0);
  EngineStatus status() const;
  /// See `Engine::drain`.
  bool drain(std::chrono::milliseconds patience);

 private:
  struct Arrival {
    RequestId id;
    std::unique_ptr<Job> job;
  };
  struct Cancellation {
    RequestId id;
  };
  struct EncodedTile {
    MediaId id;
    std::vector<float> embeddings;
    std::optional<Error> error;
  };
  /// A `Step` has come back from the ring. After an `Outage`, a new `Ring` takes its place.
  using Event = std::variant<Arrival, Cancellation, EncodedTile, Step, DraftReply, Outage,
                             std::shared_ptr<Ring>>;

  /// What the loop keeps of a step while it is in the ring.
  struct InFlight {
    Clock::time_point submitted;
    std::vector<ScheduledStep::Sample> sampled;
    /// The requests whose prefixes it restores.
    std::vector<RequestId> restored;
    std::vector<RequestId> requests;
  };

  void check_room(CallPart part) const;
  void run(const std::stop_token& stop);
  void handle(Arrival& arrival);
  void handle(const Cancellation& cancellation);
  void handle(EncodedTile& encoded);
  void handle(const Step& step);
  void handle(const DraftReply& answer) { speculator_.take(answer); }
  void handle(const Outage& outage);
  void handle(const std::shared_ptr<Ring>& ring);
  void count_setbacks(const Outage& outage);
  void advance(RequestId id, std::span<const float> logits, LastHiddenState last_hidden);
  void record(const Step& step, const InFlight& sent);
  /// Fails the jobs that have waited or run too long, and returns when the next one will have.
  Clock::time_point expire_jobs();
  /// Fills the ring. If it has to wait for a proposer, returns when it should try again.
  Clock::time_point issue_steps();
  void issue(ScheduledStep scheduled, Clock::time_point began);
  void encode_next_tile();
  Job* find_job(RequestId id);
  void remove(RequestId id);
  void publish_status();

  /// Shared with generations, which may outlive the loop.
  const std::shared_ptr<Channel<Event>> events_ = std::make_shared<Channel<Event>>();
  Observers& observers_;
  Pipeline cluster_;
  const JobRules rules_;
  const int queue_limit_;
  const int running_limit_;
  const bool caches_;
  const std::optional<std::chrono::milliseconds> admission_timeout_;
  const std::chrono::milliseconds recovery_wait_;
  std::atomic<std::uint64_t> next_id_{0};

  Scheduler scheduler_;
  const bool keeps_checkpoints_;
  Speculator speculator_;
  ResponseCache response_cache_;
  std::map<RequestId, std::unique_ptr<Job>> jobs_;
  std::deque<InFlight> in_flight_;
  std::int64_t steps_returned_ = 0;
  std::uint64_t tokens_generated_ = 0;
  /// One tile at a time, so that steps get their turn on the head between two.
  bool is_encoding_ = false;
  Clock::time_point last_progress_ = Clock::now();
  /// Null during an outage.
  std::shared_ptr<Ring> ring_;
  Outage outage_;
  /// When the outage was first found to be stuck.
  std::optional<Clock::time_point> stuck_since_;
  /// The rings that each request has been lost with since its last token.
  std::map<RequestId, int> setbacks_;

  mutable std::mutex status_mutex_;
  EngineStatus status_;
  /// Requests that were accepted and have not ended, including those not yet seen by the loop.
  int accepted_ = 0;
  /// The same, but a place is free before its reader hears of the end and sends its next request.
  std::atomic<int> places_taken_ = 0;
  std::condition_variable job_ended_;
  bool is_draining_ = false;
  /// A drain has run out of time, so whoever drops a request now does so to shut down.
  std::atomic<bool> is_overdue_ = false;

  std::jthread thread_;
};

}  // namespace baton
