#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "head/head_stage.h"
#include "head/unreachable_pairs.h"
#include "head/worker_pool.h"
#include "rpc/outbox.h"
#include "stage/input_rows.h"

namespace baton {

/// A worker's place in one epoch's ring.
struct WorkerStage {
  Peer worker;
  /// Whoever feeds the worker steps, or pulls them, must name this.
  std::uint64_t ticket = 0;
  /// The head passes this worker's steps on to the next.
  bool is_relayed = false;
};

/// Carries one epoch's steps through the workers to the head's own stage. Each link has a thread,
/// so none can wait for another. Links can be made again without losing or repeating a step.
class Ring final : public Epoch {
 public:
  /// `last_cut` is the one before the head's stage, absent if that reads tokens. What is passed by
  /// reference must outlive `close`. `changes` is notified when a link breaks.
  Ring(const ModelFile& model, HeadStage& head, EventCount& changes,
       std::vector<WorkerStage> workers, std::optional<Cut> last_cut);
  ~Ring() override;

  int stages() const override { return stages_; }
  void submit(Step step, bool awaits_verdicts) override;
  void conclude(std::span<const NeedlessRow> needless, std::int64_t steps) override;

  // For the pipeline's thread.
  /// A worker's session may be replaced while the ring is not connected.
  std::vector<WorkerStage>& workers() { return workers_; }
  /// Makes every link, direct if it can be. False at a stop. Throws `WorkerLost`.
  bool connect(UnreachablePairs& unreachable, const std::stop_token& stop);
  /// Whether a link or a session has broken since `connect`.
  bool is_broken() const;
  void disconnect(UnreachablePairs& unreachable);
  void close();

 private:
  struct Hop;

  bool open_hop(std::size_t to, const std::stop_token& stop);
  void carry(const Hop& hop, std::size_t worker, const std::stop_token& stop);
  void finish(Step step);
  void note_break(std::size_t worker);

  InputRows input_;
  const std::optional<Cut> last_cut_;
  HeadStage& head_;
  EventCount& changes_;
  std::vector<WorkerStage> workers_;
  const int stages_;

  std::mutex mutex_;
  bool is_closed_ = false;
  std::atomic<std::int64_t> submitted_ = 0;
  std::atomic<std::int64_t> returned_ = 0;
  Outbox outbox_;

  static constexpr std::size_t kNoWorker = -1;
  /// The worker at whose link the head has noticed a break.
  std::atomic<std::size_t> broken_at_ = kNoWorker;
  /// Breaks with no step's return between them, and how many steps had returned by the last.
  int strikes_ = 0;
  std::int64_t returned_at_break_ = -1;
  std::vector<std::unique_ptr<Hop>> hops_;
};

}  // namespace baton
