#pragma once

#include <memory>
#include <vector>

#include "baton/engine.h"
#include "cluster/remote_stage.h"
#include "model/model_file.h"
#include "schedule/kv_pool.h"
#include "stage/stage.h"

namespace baton {

/// Stages that hold their layers and are linked to one another.
struct Assembly {
  StageLimits limits;
  PoolLimits pool;
  LinkLimits link;
  std::vector<std::unique_ptr<RemoteStage>> workers;
  std::unique_ptr<Stage> head;
  /// One for each worker, and then the head's.
  std::vector<StageStatus> statuses;
};

/// Plans the ring as `lay_out_ring` does, and loads all its stages at once.
Assembly assemble(const ModelFile& model, const ModelFile* draft, const EngineOptions& options);

}  // namespace baton
