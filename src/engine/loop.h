#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <variant>

#include "base/channel.h"
#include "engine/request_gate.h"
#include "engine/step_tracker.h"
#include "engine/tile_encoder.h"

namespace baton {

/// The generation loop: it schedules steps, has the executor run them, and samples from what comes
/// back. One thread owns the jobs, and everything else reaches it as an event. The public methods
/// are for any thread.
class Loop {
 public:
  /// Starts `executor`, and closes it in the end. The arguments must outlive the loop. `projector`
  /// may be null.
  Loop(const ServedModel& model, Executor& executor, Observers& observers, Projector* projector);
  ~Loop();

  /// The most tokens that one request can hold.
  int context_tokens() const { return rules_.context_tokens; }
  /// Whether a request's `boundaries` are of any use.
  bool keeps_checkpoints() const { return keeps_checkpoints_; }

  /// For `second_text`, see `Job`.
  Generation submit(Request request, int second_text = 0);
  EngineStatus status() const;
  /// Those of requests that give none.
  std::vector<float> adapter_scales() const;
  void set_adapter_scales(std::vector<float> scales);
  /// See `Engine::drain`.
  bool drain(std::chrono::milliseconds patience) { return gate_.drain(patience); }

 private:
  struct Arrival {
    RequestId id;
    std::unique_ptr<Job> job;
  };
  struct Cancellation {
    RequestId id;
  };
  struct StoreNews {};
  struct Closing {};
  /// A `Step` has come back with its logits. After an `Outage`, a new `Epoch` begins.
  using Event = std::variant<Arrival, Cancellation, Step, DraftReply, EncodedTile, Outage,
                             std::shared_ptr<Epoch>, StoreNews, Closing>;

  void run();
  bool is_closed();
  /// Submits steps until the executor is full. If a proposer must be waited for, returns until
  /// when.
  Clock::time_point submit_steps();
  void handle(Arrival& arrival) { jobs_.add(arrival.id, std::move(arrival.job), !epoch_); }
  void handle(const Cancellation& cancellation);
  void handle(const Step& step);
  void handle(const DraftReply& reply) { jobs_.speculator().take(reply); }
  void handle(EncodedTile& encoded) { tiles_.take(std::move(encoded)); }
  void handle(const Outage& outage);
  void handle(const std::shared_ptr<Epoch>& epoch);
  void handle(StoreNews /*news*/) {}
  void handle(Closing /*closing*/);
  void publish_status();

  /// Shared with generations, which may outlive the loop.
  const std::shared_ptr<Channel<Event>> events_ = std::make_shared<Channel<Event>>();
  const std::function<void(Event)> post_ = [this](Event event) { events_->push(std::move(event)); };
  Executor& executor_;
  Observers& observers_;
  const JobRules rules_;
  std::atomic<std::uint64_t> next_id_{0};
  RequestGate gate_;

  Deadlines deadlines_;
  JobTable jobs_;
  const bool keeps_checkpoints_ = jobs_.scheduler().pool().needs_checkpoints();
  StepTracker steps_{jobs_};
  TileEncoder tiles_{jobs_, executor_.compute_thread(), post_};
  /// Null during an outage.
  std::shared_ptr<Epoch> epoch_;
  /// When the loop ends at the latest, once it has been told to.
  std::optional<Clock::time_point> closing_;

  /// Guards the next two.
  mutable std::mutex mutex_;
  std::vector<float> adapter_scales_;
  EngineStatus status_ = jobs_.status();
  std::jthread thread_;
};

}  // namespace baton
