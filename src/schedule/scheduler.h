#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "base/types.h"
#include "stage/step.h"

namespace baton {

struct SchedulerLimits {
  /// Cells in each stage's KV cache.
  int cells = 0;
  /// Requests that run at once.
  int running = 0;
  int step_rows = 0;
  /// Stages in the ring. One step for each is kept in flight.
  int stages = 1;
};

struct ScheduledStep {
  Step step;
  /// The request of each sampled row, in order.
  std::vector<RequestId> sampled;
  /// The requests that were admitted for this step, for the first time or again.
  std::vector<RequestId> admitted;
};

/// Decides what goes into each step. It has no I/O, clock or tensors.
///
/// A request holds a cell for each token that it has so far, not for all that it may generate.
/// When the requests outgrow the pool, the youngest gives its cells up, and later computes its
/// tokens again. So no stage ever runs out, and the oldest request always makes progress.
class Scheduler {
 public:
  explicit Scheduler(SchedulerLimits limits);

  /// The prompt must have between 1 and `cells` tokens.
  void add(RequestId id, std::vector<Token> prompt);
  /// Continues a request with the token sampled for it. It must still fit the pool.
  void append(RequestId id, Token token);
  /// Ends a request at any point. Its rows that are in flight are wasted.
  void remove(RequestId id);

  /// The next step, unless there is nothing to do or the ring is full.
  std::optional<ScheduledStep> next();
  /// The oldest step in flight has come back.
  void step_done() { --steps_in_flight_; }

  int running() const { return limits_.running - static_cast<int>(free_sequences_.size()); }
  int waiting() const { return static_cast<int>(requests_.size()) - running(); }
  int cells_held() const;

 private:
  struct Entry {
    std::vector<Token> tokens;
    /// How many of the tokens have entered the ring.
    int sent = 0;
    /// Absent while it waits.
    std::optional<SequenceId> sequence;
    /// Its last token is in flight, so the next is not known yet.
    bool awaits_token = false;

    int unsent() const { return static_cast<int>(tokens.size()) - sent; }
  };

  void release(Entry& entry);
  void preempt_until_all_fit();
  void admit(ScheduledStep& scheduled);
  void add_rows(RequestId id, Entry& entry, int count, ScheduledStep& scheduled);

  SchedulerLimits limits_;
  /// Oldest first.
  std::map<RequestId, Entry> requests_;
  std::vector<SequenceId> free_sequences_;
  std::vector<CacheOp> pending_ops_;
  int steps_in_flight_ = 0;
};

}  // namespace baton
