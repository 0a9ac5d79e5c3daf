#pragma once

#include <span>

#include "model/vocabulary.h"

namespace baton {

inline constexpr int kMostTopLogprobs = 20;

/// The probabilities of `chosen` and of the `top` likeliest tokens.
TokenLogprobs find_logprobs(std::span<const float> logits, Token chosen, int top,
                            const Vocabulary& vocabulary);

}  // namespace baton
