#pragma once

#include "head/speed_meter.h"

namespace baton {

/// Plans one model over whichever workers there are. For one thread at a time.
class Placer {
 public:
  /// Refuses a split that cannot work. `draft`, unless it is null, is a model for which the head
  /// must keep room. With `afresh`, the machines are always measured, and no stored speeds are
  /// taken. `model` and `options` must outlive the placer.
  Placer(const ModelFile& model, const ModelFile* draft, const EngineOptions& options, bool afresh);

  /// Measures the workers that are new, where there is a choice to make. Throws `WorkerLost` if one
  /// is lost meanwhile, and another `kUnavailable` if the model does not fit.
  Layout place(std::vector<Peer> workers);
  /// From now on every plan has this context, and the split is followed only while it can be.
  void fix_context(int context_tokens) { fixed_context_ = context_tokens; }

  UnreachablePairs& unreachable() { return unreachable_; }

 private:
  std::vector<int> cut_widths(int cells);
  Layout place(std::vector<Peer> workers, const std::vector<int>& split);

  const ModelFile& model_;
  const EngineOptions& options_;
  const bool afresh_;
  ExecutorLimits limits_;
  CutChecker checker_;
  const CutRules rules_;
  ModelCosts costs_;
  /// From before the head held anything.
  Capacity own_;
  int fixed_context_ = 0;
  UnreachablePairs unreachable_;
  SpeedMeter meter_;
};

}  // namespace baton
