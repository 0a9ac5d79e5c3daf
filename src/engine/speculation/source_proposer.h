#pragma once

#include <memory>

#include "engine/speculation/proposer.h"

namespace baton {

/// Asks an application's source, on a thread of its own, and checks what it says. Destruction
/// waits until the source has heard the end of every proposal.
std::unique_ptr<Proposer> make_source_proposer(std::shared_ptr<ProposalSource> source,
                                               int vocabulary_size, Proposer::Reply reply);

}  // namespace baton
