#pragma once

// All that the generation loop knows of where its steps are computed.

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "baton/status.h"
#include "schedule/scheduler.h"
#include "stage/device.h"
#include "stage/limits.h"

namespace baton {

class Predictor;

/// The same in every epoch.
struct ExecutorLimits {
  StageLimits stage;
  KvPoolLimits kv_pool;
  /// The most floats that a row has between two stages, wherever the cuts are.
  int widest_row = 0;
  /// The last stage runs the model's prediction layer.
  bool predicts = false;
  /// Of the last stage, in the first epoch.
  Offload offload;
};

/// The epoch has ended, and its steps in flight are gone.
struct Outage {
  std::string reason;
  /// No new epoch is on its way, as when the workers that are left cannot hold the model.
  bool is_stuck = false;
};

/// Takes steps, numbered from 0. No call blocks, and none has any effect once the epoch has ended.
class Epoch {
 public:
  virtual ~Epoch() = default;

  virtual const EpochTraits& traits() const = 0;
  /// If `awaits_verdicts`, the last stage waits until `conclude` has covered the steps before.
  virtual void submit(Step step, bool awaits_verdicts) = 0;
  /// The loop has handled that many steps, and so found that these rows need not be computed. A
  /// sequence can have no gap, so its needless rows must come in one call.
  virtual void conclude(std::span<const NeedlessRow> needless, std::int64_t steps) = 0;
};

/// The thread of the last stage. Drafts and images run there too, so as not to fight for its cores.
class ComputeThread {
 public:
  /// A task must not throw.
  using Task = std::function<void()>;

  virtual ~ComputeThread() = default;

  /// Runs `task` when no step is waiting or, if it is urgent, before the next. For any thread.
  virtual void post(Task task, bool is_urgent) = 0;
  // Only tasks may use these two.
  virtual std::int64_t steps_done() const = 0;
  /// Null between epochs, and if the model's prediction layer is not in use.
  virtual Predictor* predictor() const = 0;
};

class Executor {
 public:
  /// Called on the executor's threads. No step of an earlier epoch comes after `on_epoch`.
  struct Listener {
    /// Gets each step back with its logits, in order.
    std::function<void(Step)> on_step;
    /// Called again whenever there is more to tell of the same outage.
    std::function<void(Outage)> on_outage;
    std::function<void(std::shared_ptr<Epoch>)> on_epoch;
    /// The KV store has read something, or has room for more.
    std::function<void()> on_store_news;
  };

  virtual ~Executor() = default;

  virtual const ExecutorLimits& limits() const = 0;
  virtual ComputeThread& compute_thread() = 0;
  /// Null if there is none. It lives as long as the executor.
  virtual KvStore* kv_store() = 0;
  /// Returns the first epoch.
  virtual std::shared_ptr<Epoch> start(Listener listener) = 0;
  /// Tells what a new epoch would cost now.
  virtual void note_load(bool is_idle, std::chrono::duration<double> recompute_time) = 0;
  /// Fills in the stages and the workers. For any thread.
  virtual void describe(EngineStatus& status) const = 0;
  /// Afterwards the listener is not called, and no task runs.
  virtual void close() = 0;
};

}  // namespace baton
