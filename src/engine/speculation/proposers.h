#pragma once

#include <memory>

#include "baton/options.h"
#include "cluster/head_stage.h"
#include "engine/speculation/speculator.h"
#include "model/vocabulary.h"

namespace baton {

/// Throws `kInvalidArgument` for settings that contradict one another.
void check_speculation(const SpeculationOptions& options);

/// Gets the draft model, if one is used. Throws unless it has the same vocabulary.
std::unique_ptr<ModelFile> open_draft_model(const EngineOptions& options,
                                            const Vocabulary& vocabulary);

/// The proposers that the options call for. `draft` may be null.
Proposers make_proposers(const EngineOptions& options, const Vocabulary& vocabulary,
                         const ModelFile* draft, const StageLimits& limits, HeadStage& head,
                         const Proposer::Reply& reply);

}  // namespace baton
