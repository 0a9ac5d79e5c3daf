#pragma once

#include "head/placer.h"

namespace baton {

/// Waits for every worker that was asked for, and plans as the options say. If those cannot hold
/// the model and a name may come to stand for more, `may_await_more` waits for them too.
Layout await_first_layout(Placer& placer, const WorkerPool& pool, const EngineOptions& options,
                          bool may_await_more);

/// Claims the workers, measures them afresh, plans, and releases them. The layout has no `workers`.
Layout try_out_layout(const ModelFile& model, const ModelFile* draft, const EngineOptions& options);

}  // namespace baton
