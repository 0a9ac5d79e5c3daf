#pragma once

#include <memory>

#include "engine/speculation/proposer.h"
#include "stage/executor.h"

namespace baton {

/// Drafts with the model's own prediction layer, which `thread` must have. That thread must
/// have stopped before the proposer is destroyed.
std::unique_ptr<Proposer> make_mtp_proposer(ComputeThread& thread, Proposer::Reply reply);

}  // namespace baton
