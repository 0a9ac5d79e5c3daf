#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "head/head_stage.h"
#include "head/layout.h"
#include "head/unreachable_pairs.h"
#include "rpc/outbox.h"
#include "stage/input_rows.h"
#include "store/disk_store.h"

namespace baton {

/// A worker's place in one epoch's ring.
struct WorkerStage {
  Peer worker;
  /// Whoever feeds the worker steps, or pulls them, must name this.
  std::uint64_t ticket = 0;
  /// The head passes this worker's steps on to the next.
  bool is_relayed = false;
  /// It began the epoch with the KV cache that it had in the last.
  bool has_kept_cache = false;
  /// Otherwise it is a member of a group, whose leader gives it the steps.
  bool leads = true;
};

/// Carries one epoch's steps through the workers to the head's own stage. Each link has a thread,
/// so none can wait for another. Links can be made again without losing or repeating a step.
class Ring final : public Epoch {
 public:
  /// The first three arguments, and `store` unless it is null, must outlive `close`. `changes` is
  /// notified when a link breaks.
  Ring(const ModelFile& model, HeadStage& head, EventCount& changes, DiskStore* store,
       const Layout& layout, std::vector<WorkerStage> workers, EpochTraits traits);
  ~Ring() override;

  const EpochTraits& traits() const override { return traits_; }
  void submit(Step step, bool awaits_verdicts) override;
  void conclude(std::span<const NeedlessRow> needless, std::int64_t steps) override;

  // For the pipeline's thread.
  /// A worker's session may be replaced while the ring is not connected.
  std::vector<WorkerStage>& workers() { return workers_; }
  /// Makes every link, direct if it can be. False at a stop. Throws `WorkerLost`.
  bool connect(UnreachablePairs& unreachable, const std::stop_token& stop);
  /// The head's links to the other members of its group, once connected. Null if it is in none.
  const std::shared_ptr<Exchange>& exchange() const { return exchange_; }
  /// A group's members may each have stopped anywhere in a step, so such a ring is never mended.
  bool has_groups() const { return leaders_.size() < workers_.size(); }
  /// Waits until every worker has answered. Throws `WorkerLost`.
  void call_roll();
  /// Whether a link or a session has broken since `connect`.
  bool is_broken() const;
  void disconnect(UnreachablePairs& unreachable);
  void close();

 private:
  struct Hop;

  bool connect_groups(UnreachablePairs& unreachable, const std::stop_token& stop);
  OpenedLink open_link(std::size_t worker, LinkRole role, std::int64_t first_step,
                       const std::stop_token& stop);
  bool open_collector(std::size_t worker, const std::stop_token& stop);
  void collect(Link& link, std::size_t worker, const std::stop_token& stop);
  bool open_hop(std::size_t to, const std::stop_token& stop);
  void carry(const Hop& hop, std::size_t worker, const std::stop_token& stop);
  void finish(Step step);
  void note_break(std::size_t worker);

  InputRows input_;
  /// The one before the head's stage, absent if that reads tokens.
  const std::optional<Cut> last_cut_;
  HeadStage& head_;
  EventCount& changes_;
  DiskStore* const store_;
  const LinkLimits link_;
  /// Each worker's.
  std::vector<LayerRange> layers_;
  std::vector<WorkerStage> workers_;
  /// The places of those that are in the ring.
  std::vector<std::size_t> leaders_;
  std::shared_ptr<Exchange> exchange_;
  const EpochTraits traits_;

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
  /// They bring what the workers save, apart from the steps, so that no step waits behind a block.
  std::vector<std::unique_ptr<Hop>> collectors_;
};

}  // namespace baton
