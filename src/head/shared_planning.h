#pragma once

// Planning one of several models that share the machines.

#include "head/sharing.h"

namespace baton {

/// Without `-c`, such a model gets at most this context, which leaves the others room.
inline constexpr int kLongestSharedContext = 32768;

/// The context with which the model runs whole on the head, if it is small enough for that: it
/// takes at most half of the head's memory, so that a large model's last layers still fit.
std::optional<int> context_if_small(const ModelCosts& costs, const CutRules& rules,
                                    PlanRequest alone);

/// What a plan may do to the other models.
enum class Eviction {
  kNone,
  /// It has idle ones unloaded, and fails meanwhile.
  kOfIdle,
  /// It waits until as many as it needs have ended their requests and are unloaded.
  kOfAny,
};

/// Plans in what the others leave, and enters that as a promise in the ledger. The context is that
/// which the model would have by itself. Throws as `make_plan` does.
Plan plan_beside_others(const ModelCosts& costs, const CutRules& rules, PlanRequest request,
                        const Sharing& sharing, Eviction eviction);

}  // namespace baton
