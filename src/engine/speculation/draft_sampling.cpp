#include "engine/speculation/draft_sampling.h"

#include <algorithm>

#include "engine/sampler.h"

namespace baton {

GradedToken sample_draft_token(const RequestInfo& request, std::span<const Token> tokens,
                               std::span<const float> logits) {
  constexpr std::array<double, kGrades - 1> kLeastLeads = {0.25, 0.5, 1, 1.5, 2, 3, 4, 6};
  const int length = static_cast<int>(tokens.size());
  // A sampler that picks by itself would not make the same pick again, so its best guess is greedy.
  const SamplingOptions greedy{
      .temperature = 0, .logit_bias = request.sampling.logit_bias, .seed = 0};
  const Sampler::Pick pick =
      Sampler(has_sampler_state(request.sampling) ? greedy : request.sampling, tokens, length,
              static_cast<int>(logits.size()))
          .pick(logits, Position{length});
  const auto grade = std::ranges::upper_bound(kLeastLeads, pick.lead) - kLeastLeads.begin();
  return {pick.token, static_cast<int>(grade)};
}

}  // namespace baton
