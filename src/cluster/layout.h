#pragma once

#include <memory>
#include <vector>

#include "baton/options.h"
#include "cluster/remote_stage.h"
#include "model/model_file.h"
#include "schedule/kv_pool.h"
#include "schedule/planner.h"
#include "stage/cut_checker.h"

namespace baton {

/// Who is to hold what, before anything is loaded.
struct Layout {
  StageLimits limits;
  PoolLimits pool;
  LinkLimits link;
  /// The head runs the model's prediction layer.
  bool predicts = false;
  /// Every worker that was asked for, and then the head.
  std::vector<Machine> machines;
  std::vector<std::unique_ptr<RemoteStage>> workers;
  Plan plan;
  /// One for each of the plan's stages.
  std::vector<CheckedSlice> slices;
};

/// Claims the workers, measures them where there is a choice to make, and plans. With `afresh`,
/// it always measures, and takes no stored speeds. `draft`, unless it is null, is a model for
/// which the head must keep room.
Layout lay_out_ring(const ModelFile& model, const ModelFile* draft, const EngineOptions& options,
                    bool afresh = false);

/// The rules of `checker`, which must outlive them.
CutRules rules_of(const ModelFile& model, CutChecker& checker);

}  // namespace baton
