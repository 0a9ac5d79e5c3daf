#include "engine/logprobs.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace baton {

TokenLogprobs find_logprobs(std::span<const float> logits, Token chosen, int top,
                            const Vocabulary& vocabulary) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const auto describe = [&, offset = largest + static_cast<float>(std::log(sum))](Token token) {
    // JSON has no infinity; OpenAI's stand-in is -9999.
    return Logprob{token, vocabulary.spelled(token), std::max(logits[token] - offset, -9999.0F)};
  };
  std::vector<Token> likeliest(std::min(top, vocabulary.size()));
  std::ranges::partial_sort_copy(std::views::iota(0, vocabulary.size()), likeliest,
                                 [&](Token a, Token b) { return logits[a] > logits[b]; });
  TokenLogprobs found{describe(chosen), {}};
  std::ranges::transform(likeliest, std::back_inserter(found.top), describe);
  return found;
}

}  // namespace baton
