#pragma once

#include "head/placer.h"

namespace baton {

/// Waits for every worker that was asked for, and plans as the options say. If those cannot hold
/// the model and a name may come to stand for more, `may_await_more` waits for them too.
Layout await_first_layout(Placer& placer, const WorkerPool& pool, const EngineOptions& options,
                          bool may_await_more);

struct Trial {
  /// It has no `workers`. Absent, with the reason, if the model does not fit.
  std::optional<Layout> layout;
  std::string shortfall;
  /// For each factor, the plan if the weights took so many times the room.
  std::vector<std::optional<Plan>> variants;
};

/// Claims the workers, measures them afresh, plans, and releases them.
Trial try_out_layout(const ModelFile& model, const ModelFile* draft, const EngineOptions& options,
                     std::span<const double> factors);

}  // namespace baton
