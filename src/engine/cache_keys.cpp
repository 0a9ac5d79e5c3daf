#include "engine/cache_keys.h"

#include <fmt/ranges.h>

#include "base/sha256.h"

namespace baton {
namespace {

std::string digest(std::string_view first, std::span<const char> second = {}) {
  Sha256 hash;
  hash.update(first);
  hash.update(second);
  return hash.finish();
}

}  // namespace

CacheKeys::CacheKeys(const Request& request)
    : tenant(digest(request.tenant)),
      prompt(digest(tenant, {reinterpret_cast<const char*>(request.prompt.data()),
                             request.prompt.size() * sizeof(Token)})) {
  // A setting that is added to SamplingOptions stops this from compiling until it is in the key.
  const auto& [temperature, top_k, top_p, min_p, repeat, frequency, presence, window, biases,
               seed] = request.sampling;
  // Only tokens are remembered, not their probabilities.
  if ((temperature > 0 && !seed) || request.logprobs) return;
  const auto [start, end, budget, closing] = request.reasoning.value_or(Reasoning{});
  output =
      digest(prompt, fmt::format("{} {} {} {} {} {} {} {} {} {} {:?} {:?} {} {} {} {}", temperature,
                                 top_k, top_p, min_p, repeat, frequency, presence, window, biases,
                                 seed.value_or(0), start, end, budget.value_or(-1), closing,
                                 request.spelled_tokens, request.grammar));
}

}  // namespace baton
