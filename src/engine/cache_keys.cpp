#include "engine/cache_keys.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/sha256.h"
#include "engine/sampler.h"

namespace baton {
namespace {

std::string digest(std::string_view first, std::span<const char> second = {}) {
  Sha256 hash;
  hash.update(first);
  hash.update(second);
  return hash.finish();
}

/// What the adapters add to a tenant, since every cell of the KV cache depends on their scales.
std::string adapted(const std::vector<float>& scales) { return fmt::format("{}", scales); }

}  // namespace

CacheKeys::CacheKeys(const Request& request)
    : tenant(
          digest(adapted(request.adapter_scales.value_or(std::vector<float>())), request.tenant)),
      prompt(digest(tenant, {reinterpret_cast<const char*>(request.prompt.data()),
                             request.prompt.size() * sizeof(Token)})) {
  const SamplingOptions& sampling = request.sampling;
  const bool is_greedy = sampling.temperature == 0 && sampling.dynatemp_range == 0 &&
                         std::ranges::count(sampling.samplers, "temperature") > 0;
  // Only tokens are remembered, not their probabilities or the state that picking them leaves.
  if ((!is_greedy && !sampling.seed) || request.logprobs || has_sampler_state(sampling)) return;
  std::string settings;
  for (const SamplingField& field : sampling_fields())
    settings += fmt::format("{} ", field.get(sampling));
  const auto [start, end, budget, closing] = request.reasoning.value_or(Reasoning{});
  output = digest(
      prompt, fmt::format("{}{} {} {} {} {:?} {:?} {} {} {} {} {}", settings, sampling.samplers,
                          sampling.dry_sequence_breakers, sampling.logit_bias,
                          sampling.seed.value_or(0), start, end, budget.value_or(-1), closing,
                          request.spelled_tokens, request.spells_special_tokens, request.grammar));
}

}  // namespace baton
