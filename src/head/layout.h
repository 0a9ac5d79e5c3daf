#pragma once

#include <map>
#include <vector>

#include "baton/options.h"
#include "head/ring.h"
#include "head/worker_pool.h"
#include "model/model_file.h"
#include "placement/planner.h"
#include "schedule/kv_pool.h"
#include "schedule/sequences.h"
#include "stage/cuts/cut_checker.h"
#include "stage/survey.h"

namespace baton {

/// Who is to hold what, before anything is loaded.
struct Layout {
  StageLimits limits;
  KvPoolLimits pool;
  LinkLimits link;
  /// The head runs the model's prediction layer.
  bool predicts = false;
  /// The most floats that a row has between two stages, wherever the cuts are.
  int widest_row = 0;
  /// Every worker that was on offer, and then the head.
  std::vector<Machine> machines;
  std::vector<Peer> workers;
  Plan plan;
  /// One for each of the plan's stages.
  std::vector<CheckedSlice> slices;
};

/// Plans rings of one model, over whichever workers there are. For one thread at a time.
class Placer {
 public:
  /// Refuses a split that cannot work. `draft`, unless it is null, is a model for which the head
  /// must keep room. With `afresh`, it always measures, and takes no stored speeds. `model` and
  /// `options` must outlive it.
  Placer(const ModelFile& model, const ModelFile* draft, const EngineOptions& options, bool afresh);

  /// Waits for every worker that was asked for, and plans as the options say.
  Layout place_first(const WorkerPool& pool);
  /// From now on every plan has this context, and the split is followed only while it can be.
  void settle(int context_tokens) { settled_context_ = context_tokens; }
  /// Measures the workers that are new, where there is a choice to make. Throws `WorkerLost` if one
  /// is lost meanwhile, and another `kUnavailable` if the model does not fit.
  Layout place(std::vector<Peer> workers);

  UnreachablePairs& unreachable() { return detours_; }

 private:
  struct Measured {
    std::uint64_t instance = 0;
    Speed cpu;
    Speed gpu;
    LinkSpeed from_head;
  };

  std::vector<int> cut_widths(int cells);
  std::string awaited(const Membership& roll, bool is_overdue) const;
  Layout place(std::vector<Peer> workers, const std::vector<int>& split);
  void measure(Layout& layout);

  const ModelFile& model_;
  const EngineOptions& options_;
  const bool afresh_;
  /// What all layouts share.
  Layout base_;
  CutChecker checker_;
  const CutRules rules_;
  ModelCosts costs_;
  /// From before the head held anything.
  Capacity own_;
  bool is_own_measured_ = false;
  int settled_context_ = 0;
  std::map<Address, Measured> measured_;
  std::map<std::pair<Address, Address>, LinkSpeed> links_;
  UnreachablePairs detours_;
};

/// Reads the options' key, if they have one.
Dialer dialer_of(const EngineOptions& options);

/// Claims the workers, plans as `Placer::place_first` does, and releases them.
Layout lay_out_ring(const ModelFile& model, const ModelFile* draft, const EngineOptions& options,
                    bool afresh = false);

/// The sequence ids for those needs, within what libllama can give the model.
KvPoolLimits plan_pool(const ModelFile& model, const Survey& survey, int step_rows,
                       SequenceNeeds needs);

/// The rules of `checker`, which must outlive them.
CutRules rules_of(const ModelFile& model, CutChecker& checker);

}  // namespace baton
