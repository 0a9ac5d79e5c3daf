#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "head/pipeline_status.h"
#include "head/placer.h"
#include "head/stage_loader.h"

namespace baton {

/// Runs one model on whichever of the pool's workers there are. A thread of its own mends broken
/// links and, when that is not enough or the workers change, begins a new epoch with a new ring.
class Pipeline final : public Executor {
 public:
  /// Waits for the workers, and loads the first ring. `model` and `pool` must outlive the pipeline.
  /// For `draft` and `sharing`, see `Placer`.
  Pipeline(const ModelFile& model, const ModelFile* draft, EngineOptions options, WorkerPool& pool,
           StageFactory make_stage = load_llama_stage, const Sharing* sharing = nullptr);
  ~Pipeline() override { close(); }

  const ExecutorLimits& limits() const override { return limits_; }
  ComputeThread& compute_thread() override { return head_; }
  KvStore* kv_store() override { return store_.get(); }
  std::shared_ptr<Epoch> start(Listener listener) override;
  void note_load(bool is_idle, std::chrono::duration<double> recompute_time) override;
  void describe(EngineStatus& status) const override;
  void close() override;

 private:
  /// `next_state` has every transition.
  enum class State {
    kServing,
    /// Still serving, but the layers move to other workers once no request is running, or after a
    /// while.
    kChanging,
    /// A link or a session has broken, and the KV caches may yet be saved.
    kMending,
    /// There is no ring. A new one is planned and loaded.
    kRebuilding,
    /// There is no ring, and the workers that are there cannot hold the model.
    kStarved,
  };

  /// What is known of the time without a ring.
  struct Downtime {
    /// What ended the last epoch, and the stage that was lost, if one was.
    std::string cause;
    std::string lost;
    /// Why the latest plan failed, if for lack of memory.
    std::string shortfall;
    int failed_attempts = 0;
    Outage reported;
  };

  void supervise(const std::stop_token& stop);
  State next_state(State state, const Membership& members, const std::stop_token& stop);

  bool begin_epoch(const Layout& layout, const std::stop_token& stop);
  void open_store(const Layout& layout);
  void take_back(Step step);
  void end_epoch(Downtime downtime);
  std::optional<Downtime> replace_sessions(const Membership& members);
  bool reconnect(const std::stop_token& stop);
  void rebuild(const Membership& members, const std::stop_token& stop);
  Layout place(const Membership& members);
  bool prepare_change(const std::vector<Peer>& wanted, const std::stop_token& stop);
  void release_leavers(const Membership& members);
  const Peer* find_leaving_stage();
  std::vector<Peer> staying(const Membership& members, bool with_last_resorts = false) const;
  bool is_time_to_change(bool has_leaver) const;
  bool is_stage(const Peer& worker) const;
  StageLoader loader(const Layout& layout, std::function<bool()> is_cancelled);
  Outage explain_shortfall(const Membership& members) const;
  void report(Outage outage);

  const ModelFile& model_;
  EngineOptions options_;
  WorkerPool& pool_;
  const StageFactory make_stage_;
  Listener listener_;
  Placer placer_;
  ExecutorLimits limits_;
  PipelineStatus status_;
  /// `max()` while there are requests.
  std::atomic<Clock::time_point> idle_since_ = Clock::now();
  std::atomic<Clock::duration> recompute_time_;
  /// The store outlives `close`, after which it has nobody to tell.
  std::mutex news_mutex_;
  std::function<void()> on_store_news_;
  /// Null if there is none. It is made with the first ring.
  std::unique_ptr<DiskStore> store_;
  HeadStage head_;

  // The supervisor's.
  OwnSlice own_;
  std::shared_ptr<Ring> ring_;
  /// The workers' in the last epoch, if a stage can keep its KV cache.
  std::vector<std::uint64_t> earlier_tickets_;
  Downtime downtime_;
  Clock::time_point changing_since_;
  /// The workers that the latest plan, or the failure to make one, was for.
  std::optional<std::vector<std::shared_ptr<WorkerSession>>> planned_for_;
  std::uint64_t planned_for_room_ = 0;
  std::jthread supervisor_;
};

}  // namespace baton
