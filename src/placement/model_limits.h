#pragma once

// What follows from a model and the options, whichever machines there are.

#include "baton/options.h"
#include "placement/cut_search.h"
#include "schedule/sequences.h"
#include "stage/cuts/cut_checker.h"
#include "stage/executor.h"
#include "stage/survey.h"

namespace baton {

/// All but the widest row and, unless the options give it, the context.
ExecutorLimits choose_limits(const ModelFile& model, const EngineOptions& options);

/// The most cells that could be of use. A prompt that is read all at once must fit in a step.
int longest_context(const ModelFile& model);

/// The sequence ids for those needs, within what libllama can give the model.
KvPoolLimits plan_kv_pool(const ModelFile& model, const Survey& survey, int step_rows,
                          SequenceNeeds needs);

/// The rules of `checker`, which must outlive them.
CutRules rules_of(const ModelFile& model, CutChecker& checker);

}  // namespace baton
