#pragma once

#include <memory>

#include "baton/options.h"
#include "engine/speculation/speculator.h"
#include "model/vocabulary.h"
#include "stage/executor.h"

namespace baton {

/// Throws `kInvalidArgument` for settings that contradict one another.
void check_speculation(const SpeculationOptions& options);

/// Gets the draft model, if one is used. Throws unless it has the same vocabulary. If the file
/// holds the prediction layers of `model` instead, they are attached to that, and the options
/// follow.
std::unique_ptr<ModelFile> open_draft_model(EngineOptions& options, ModelFile& model,
                                            const Vocabulary& vocabulary);

/// The proposers that the options call for. `draft` may be null.
Proposers make_proposers(const EngineOptions& options, const Vocabulary& vocabulary,
                         const ModelFile* draft, Executor& executor, const Proposer::Reply& reply);

}  // namespace baton
