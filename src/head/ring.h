#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "head/head_stage.h"
#include "head/worker_pool.h"
#include "rpc/outbox.h"

namespace baton {

/// A worker's place in one epoch's ring.
struct WorkerStage {
  Peer worker;
  /// Whoever sends it steps, or fetches them, must name this.
  std::uint64_t ticket = 0;
  /// The head passes its steps on to the next worker.
  bool is_relayed = false;
};

/// The pairs of workers of which the first has lately failed to reach the second. Trying again may
/// take seconds, which a recovery does not have.
class UnreachablePairs {
 public:
  void add(const Address& from, const Address& to) { noted_[{from, to}] = Clock::now(); }
  bool has(const Address& from, const Address& to) const {
    const auto found = noted_.find({from, to});
    return found != noted_.end() && Clock::now() < found->second + std::chrono::minutes(10);
  }

 private:
  std::map<std::pair<Address, Address>, Clock::time_point> noted_;
};

/// Carries one epoch's steps through the workers to the head's own stage. Each link has a thread,
/// so none can wait for another. Links can be made again without losing or repeating a step.
class Ring {
 public:
  /// All but `seats` and the cut before the head must outlive `close`. `changes` rings when a link
  /// breaks.
  Ring(const ModelFile& model, HeadStage& head, const Dialer& dialer, EventCount& changes,
       std::vector<WorkerStage> seats, Cut last_cut);
  ~Ring();

  // For the generation loop. They never block, and do nothing once the ring is closed.
  int stages() const { return stages_; }
  /// For `awaits_verdicts`, see `HeadStage::expect`.
  void submit(Step step, bool awaits_verdicts);
  /// See `HeadStage::skip` and `HeadStage::acknowledge`.
  void conclude(std::span<const NeedlessRow> needless, std::int64_t steps);

  // For the one thread that looks after the ring.
  /// A seat's session may be replaced while the ring is not connected.
  std::vector<WorkerStage>& seats() { return seats_; }
  /// Makes every link, direct if it can be. Throws `WorkerLost`.
  void connect(UnreachablePairs& unreachable, const std::stop_token& stop);
  /// Whether a link or a session has broken since then.
  bool is_broken() const;
  void disconnect(UnreachablePairs& unreachable);
  void close();

 private:
  class Hop;

  std::unique_ptr<Hop> open_hop(std::size_t to, const std::stop_token& stop);
  void finish(Step step);
  void note_break(std::size_t seat);
  void blame(std::size_t seat);

  InputRows input_;
  const Cut last_cut_;
  HeadStage& head_;
  const Dialer& dialer_;
  EventCount& changes_;
  std::vector<WorkerStage> seats_;
  const int stages_;

  std::mutex mutex_;
  bool is_closed_ = false;
  std::atomic<std::int64_t> submitted_ = 0;
  std::atomic<std::int64_t> returned_ = 0;
  Outbox outbox_;

  static constexpr std::size_t kNoSeat = -1;
  /// The seat at whose link the head has noticed a break.
  std::atomic<std::size_t> broken_at_ = kNoSeat;
  /// Breaks with no step's return between them, and how many steps had returned by the last.
  int strikes_ = 0;
  std::int64_t returned_at_break_ = -1;
  std::vector<std::unique_ptr<Hop>> hops_;
};

}  // namespace baton
