#pragma once

#include "base/types.h"
#include "cluster/pieces.h"
#include "cluster/slow_link.h"
#include "stage/device.h"
#include "stage/limits.h"
#include "stage/seams.h"

namespace baton {

/// All that a worker needs to become a stage, but for the weights.
struct LoadOrder {
  LayerRange layers;
  Manifest manifest;
  Seams seams;
  StageLimits limits;
  Offload offload;
  LinkLimits link;
};

}  // namespace baton
