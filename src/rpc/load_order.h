#pragma once

#include "base/types.h"
#include "rpc/pieces.h"
#include "rpc/slow_link.h"
#include "stage/cuts/cut.h"
#include "stage/device.h"
#include "stage/groups/division.h"
#include "stage/limits.h"

namespace baton {

/// All that a worker needs to become a stage, but for the weights.
struct LoadOrder {
  LayerRange layers;
  Manifest manifest;
  CutPoints cuts;
  StageLimits limits;
  Offload offload;
  LinkLimits link;
  /// For a worker on another build of llama.cpp than the head's to compare its graph with.
  int main_layers = 0;
  std::string fingerprint;
  std::string llama_build;
  /// A worker that holds this very slice under one of these keeps its KV cache.
  std::vector<std::uint64_t> earlier_tickets;
  /// For a member of a group, which may have the last layers.
  std::optional<Division> division;
};

}  // namespace baton
