#pragma once

#include "head/memory_ceilings.h"
#include "head/shared_planning.h"
#include "head/speed_meter.h"
#include "stage/groups/division_checker.h"

namespace baton {

/// Plans one model over whichever workers there are. For one thread at a time.
class Placer {
 public:
  /// Refuses a split that cannot work. `draft`, unless it is null, is a model for which the head
  /// must keep room. With `afresh`, the machines are always measured, and no stored speeds are
  /// taken. `sharing` is null for a model that has the machines to itself. The arguments must
  /// outlive the placer.
  Placer(const ModelFile& model, const ModelFile* draft, const EngineOptions& options, bool afresh,
         const Sharing* sharing = nullptr);

  /// Whether every plan leaves the workers out.
  bool runs_alone() const { return runs_alone_; }
  /// Whether `place` has got as far as planning.
  bool has_machines() const { return !machines_.empty(); }
  /// What it would have planned last, if the weights took `factor` times the room.
  std::optional<Plan> try_requantized(double factor);

  /// Measures the workers that are new, where there is a choice to make. Throws `WorkerLost` if one
  /// is lost meanwhile, and another `kUnavailable` if the model does not fit.
  Layout place(std::vector<Peer> workers, Eviction eviction = Eviction::kOfAny);
  /// Tells the other models whether this one has taken up its latest plan.
  void conclude(bool is_loaded);
  /// Later plans give that stage's machine less than it failed to allocate.
  void plan_less(const Layout& layout, const StageOutOfMemory& failure);
  /// Changes whenever they may have left more room.
  std::uint64_t room_changes() const;
  /// From now on every plan has this context, and the split is followed only while it can be.
  void fix_context(int context_tokens) { fixed_context_ = context_tokens; }

  UnreachablePairs& unreachable() { return unreachable_; }

 private:
  std::vector<int> cut_widths(int cells);
  void check_layout(bool is_shared);
  Layout lay_out(std::vector<Peer> workers, bool is_given, Eviction eviction);
  void add_slices(Layout& layout);
  /// With `is_given`, for the split and the groups of the options.
  PlanRequest request_for(std::vector<Machine> machines, bool is_given);

  const ModelFile& model_;
  const EngineOptions& options_;
  const bool afresh_;
  const Sharing* const sharing_;
  ExecutorLimits limits_;
  CutChecker checker_;
  DivisionChecker divider_{model_, checker_};
  const CutRules rules_;
  ModelCosts costs_;
  /// From before the head held anything.
  Capacity own_;
  std::vector<Machine> machines_;
  bool runs_alone_ = false;
  int fixed_context_ = 0;
  MemoryCeilings ceilings_;
  UnreachablePairs unreachable_;
  SpeedMeter meter_;
};

}  // namespace baton
