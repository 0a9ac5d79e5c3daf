#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "schedule/kv_pool.h"
#include "schedule/pacer.h"

namespace baton {

struct SchedulerLimits {
  /// Requests that run at once.
  int running = 0;
  PoolLimits pool;
  PaceLimits pace;
};

struct Prompt {
  /// Between 1 and as many as the pool has cells.
  std::vector<Token> tokens;
  Tenant tenant;
  /// Lengths of the prompt at which a later request is likely to part from it.
  std::vector<int> boundaries;
};

struct ScheduledStep {
  struct Admitted {
    RequestId id;
    /// How many of its tokens it found in the cache.
    int cached = 0;
  };

  Step step;
  /// The request of each sampled row, in order.
  std::vector<RequestId> sampled;
  /// The requests that start with this step, for the first time or again.
  std::vector<Admitted> admitted;
};

/// Decides what goes into each step. It has no I/O, clock or tensors.
///
/// A request reserves a cell for each token that it has so far, not for all that it may generate.
/// When the requests outgrow the pool, the youngest is pre-empted, and later computes what is no
/// longer cached again. So no stage ever runs out, and the oldest request always makes progress.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerLimits& limits);

  void add(RequestId id, Prompt prompt);
  /// Continues a request with the token sampled for it. It must still fit the pool.
  void append(RequestId id, Token token);
  /// Ends a request at any point. What it has sent into the ring stays in the cache.
  void remove(RequestId id);

  /// The next step, unless there is nothing to do or the ring is full.
  std::optional<ScheduledStep> next();
  /// The oldest step in flight has come back, `trip` after it was submitted.
  void step_done(const Step& step, std::chrono::nanoseconds trip);

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  /// The cells that running requests hold or have reserved.
  int cells_held() const { return pool_.tree().cells_in_use() + unsent(); }
  const KvPool& pool() const { return pool_; }
  std::uint64_t preemptions() const { return preemptions_; }

 private:
  struct Entry {
    Prompt prompt;
    /// The number of the step at which it arrived.
    std::int64_t arrival = 0;
    /// Its last token is in flight, so the next is not known yet.
    bool awaits_token = false;

    /// The length up to which it has chosen to wait for another request to compute its tokens.
    int awaited_prefix = 0;

    // While it runs:
    SequenceId sequence{};
    /// How many of the tokens are cached or have entered the ring.
    int sent = 0;
    int to_prefill = 0;
    int chunks_sent = 0;
    /// The lengths still ahead at which to keep a checkpoint.
    std::set<int> checkpoints;

    int size() const { return static_cast<int>(prompt.tokens.size()); }
    int unsent() const { return size() - sent; }
  };
  /// Oldest first.
  using Entries = std::map<RequestId, Entry>;

  struct InFlight {
    int rows = 0;
    bool decodes = false;
  };

  Entry& entry_of(RequestId id);
  int unsent() const;
  void preempt_until_all_fit();
  bool admit_one(ScheduledStep& scheduled);
  bool waits_for_shared_prefix(Entry& entry, int cached);
  void plan_checkpoints(Entry& entry, const PrefixTree::Match& match) const;
  int add_rows(RequestId id, Entry& entry, int count, ScheduledStep& scheduled);
  void add_decoding(int room, ScheduledStep& scheduled);
  void add_chunks(int room, ScheduledStep& scheduled);
  void take_checkpoints();

  int running_limit_;
  KvPool pool_;
  Pacer pacer_;
  Entries waiting_;
  Entries running_;
  std::deque<InFlight> in_flight_;
  std::int64_t steps_ = 0;
  std::uint64_t preemptions_ = 0;
};

}  // namespace baton
