#pragma once

#include <memory>

#include "baton/options.h"
#include "engine/speculation/proposer.h"
#include "stage/executor.h"

namespace baton {

/// Loads `draft` whole, with as many cells as the ring has, to run on the head's thread between
/// steps. That thread must have stopped before the proposer is destroyed. `vocabulary_size` is the
/// real model's.
std::unique_ptr<Proposer> make_draft_proposer(const ModelFile& draft, int vocabulary_size,
                                              StageLimits limits, const EngineOptions& options,
                                              ComputeThread& thread, Proposer::Reply reply);

}  // namespace baton
