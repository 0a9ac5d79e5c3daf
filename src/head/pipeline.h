#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "baton/engine.h"
#include "head/pipeline_status.h"
#include "head/stage_loader.h"

namespace baton {

/// There is no ring, and all that the stages held is gone.
struct Outage {
  std::string reason;
  /// No new ring is on its way, as when the workers that are left cannot hold the model.
  bool is_stuck = false;
};

/// Keeps a ring going over whichever workers there are. A thread of its own mends broken links and,
/// when that is not enough or the workers change, begins a new epoch with a new ring.
class Pipeline {
 public:
  /// Called on the cluster's threads. No step of an earlier ring comes after `on_ring`.
  struct Listener {
    std::function<void(Step)> on_step;
    /// It may be called again with more news.
    std::function<void(Outage)> on_outage;
    std::function<void(std::shared_ptr<Ring>)> on_ring;
  };

  /// Waits for the workers, and assembles the first ring. `model` must outlive the cluster.
  Pipeline(const ModelFile& model, const ModelFile* draft, EngineOptions options,
           Listener listener);
  ~Pipeline() { close(); }

  /// These are the same in every epoch.
  const StageLimits& limits() const { return limits_; }
  const KvPoolLimits& pool() const { return pool_; }
  int widest_row() const { return widest_row_; }
  HeadStage& head() { return head_; }

  /// Returns the first ring, and starts looking after it.
  std::shared_ptr<Ring> start();
  /// Tells what a new epoch would cost now. For any thread.
  void note_load(bool is_idle, std::chrono::duration<double> recompute_time);
  /// Fills in the stages and the workers. For any thread.
  void describe(EngineStatus& status) const { board_.describe(roster_.roll(), status); }
  /// Afterwards the listener is not called, and no chore runs.
  void close();

 private:
  using Sessions = std::vector<std::shared_ptr<WorkerSession>>;

  StageLoader assembler(const Layout& layout, std::function<bool()> is_needless);
  void assemble(const Layout& layout, const std::stop_token& stop);
  void supervise(const std::stop_token& stop);
  void rebuild(const std::stop_token& stop);
  Outage explain_shortfall(const Membership& roll) const;
  Layout place(const Membership& roll);
  void mend(const std::stop_token& stop);
  void consider_change(const std::stop_token& stop);
  bool prepare_change(const std::vector<Peer>& wanted, const std::stop_token& stop);
  void dismiss(const Membership& roll);
  bool is_seated(const Peer& worker);
  void take_down(std::string cause, std::string_view lost = {});
  void report(Outage outage);
  std::string take_own_failure();

  const ModelFile& model_;
  EngineOptions options_;
  const Listener listener_;
  EventCount changes_;
  Placer placer_;
  WorkerPool roster_;
  StageLimits limits_;
  KvPoolLimits pool_;
  int widest_row_ = 0;
  PipelineStatus board_;
  /// `max()` while there are requests.
  std::atomic<Clock::time_point> idle_since_ = Clock::now();
  std::mutex failure_mutex_;
  std::string own_failure_;
  HeadStage head_;

  // The supervisor's.
  OwnSlice own_;
  /// Null during an outage.
  std::shared_ptr<Ring> ring_;
  /// The worker that the last ring lost, if any, and why the last plan failed.
  std::string lost_;
  std::string shortfall_;
  /// What ended the last ring, what the listener has been told since, and the attempts that failed.
  std::string cause_;
  Outage outage_;
  int failed_attempts_ = 0;
  /// The workers that the last plan, or the failure to make one, was for.
  std::optional<Sessions> considered_;
  bool wants_change_ = false;
  std::jthread supervisor_;
};

}  // namespace baton
