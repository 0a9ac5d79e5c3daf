#pragma once

#include <vector>

#include "head/worker_pool.h"
#include "placement/planner.h"
#include "stage/cuts/cut_checker.h"
#include "stage/executor.h"

namespace baton {

/// Who is to hold what, before anything is loaded.
struct Layout {
  ExecutorLimits limits;
  LinkLimits link;
  /// Every worker that was on offer, and then the head.
  std::vector<Machine> machines;
  std::vector<Peer> workers;
  Plan plan;
  /// One for each of the plan's stages.
  std::vector<CheckedSlice> slices;

  /// The workers that are to be stages, in order.
  std::vector<Peer> planned_workers() const {
    std::vector<Peer> planned;
    for (const PlannedStage& stage : plan.stages) {
      if (stage.machine < workers.size()) planned.push_back(workers[stage.machine]);
    }
    return planned;
  }
};

}  // namespace baton
