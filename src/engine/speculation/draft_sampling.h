#pragma once

#include <span>

#include "engine/speculation/proposer.h"

namespace baton {

/// A model's grade stands for how far its pick was ahead of the next best.
inline constexpr Chances kModelChances = {0.3F, 0.4F, 0.5F, 0.6F, 0.7F, 0.8F, 0.87F, 0.93F, 0.97F};

/// The token after `tokens`, picked as the request would pick it from these logits, with the same
/// noise. So a model that is close to the real one drafts well at any temperature.
GradedToken sample_draft_token(const RequestInfo& request, std::span<const Token> tokens,
                               std::span<const float> logits);

}  // namespace baton
