#pragma once

#include <memory>

#include "engine/speculation/proposer.h"
#include "head/head_stage.h"

namespace baton {

/// Drafts with the model's own prediction layer, which `head` must have. The head's thread must
/// have stopped before the proposer is destroyed.
std::unique_ptr<Proposer> make_mtp_proposer(HeadStage& head, Proposer::Reply reply);

}  // namespace baton
