#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "base/fail.h"
#include "llama/versions.h"

namespace baton {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// SplitMix64's output function.
std::uint64_t mix(std::uint64_t x) {
  x += 0x9E3779B97F4A7C15U;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
  return x ^ (x >> 31);
}

double gumbel_noise(std::uint64_t key, Token token) {
  const std::uint64_t bits = mix(key ^ static_cast<std::uint64_t>(token)) >> 12;
  return -std::log(-std::log((static_cast<double>(bits) + 0.5) * 0x1p-52));
}

std::uint64_t random_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

}  // namespace

void check_sampling(const SamplingOptions& options) {
  check_range("temperature", options.temperature, 0, 100);
  check_range("top_p", options.top_p, 0, 1);
  check_range("min_p", options.min_p, 0, 1);
  check_range("repeat_penalty", options.repeat_penalty, 0.01F, 100);
  check_range("frequency_penalty", options.frequency_penalty, -100, 100);
  check_range("presence_penalty", options.presence_penalty, -100, 100);
  check_range("repeat_last_n", options.repeat_last_n, -1, std::numeric_limits<int>::max());
  for (const auto& [token, bias] : options.logit_bias) {
    if (bias != -kInfinity) check_range("a value of logit_bias", bias, -1e9, 1e9);
  }
}

Sampler::Sampler(const SamplingOptions& options, std::span<const Token> history, int context_tokens,
                 int vocabulary_size)
    : options_(options),
      seed_(options.seed ? *options.seed : random_seed()),
      filters_(llama_sampler_chain_init({.no_perf = true})) {
  const auto add = [&](llama_sampler* filter) { llama_sampler_chain_add(filters_.get(), filter); };
  const int window =
      options.repeat_last_n < 0 ? context_tokens : std::min(options.repeat_last_n, context_tokens);
  add(make_penalties(vocabulary_size, window, options.repeat_penalty, options.frequency_penalty,
                     options.presence_penalty));
  if (options.temperature > 0) {
    add(llama_sampler_init_top_k(options.top_k));
    add(llama_sampler_init_top_p(options.top_p, 1));
    add(llama_sampler_init_min_p(options.min_p, 1));
  }
  for (const Token token : history.last(std::min<std::size_t>(history.size(), window))) {
    if (token < 0) continue;
    accept(token);
  }
}

Sampler::Pick Sampler::pick(std::span<const float> logits, Position position, Grammar* grammar) {
  thread_local std::vector<llama_token_data> candidates;
  const auto all_tokens = [&] {
    candidates.resize(logits.size());
    bool all_numbers = true;
    for (std::size_t id = 0; id < logits.size(); ++id) {
      candidates[id] = {static_cast<Token>(id), logits[id], 0};
      all_numbers &= logits[id] < kInfinity;
    }
    if (!all_numbers)
      fail(ErrorKind::kInternal, "the model's logits are not numbers; its weights may be damaged");
    for (const auto& [token, bias] : options_.logit_bias) candidates[token].logit += bias;
    return llama_token_data_array{candidates.data(), candidates.size(), -1, false};
  };
  std::optional<Pick> best = pick_from(all_tokens(), position);
  if (!best) fail(ErrorKind::kInvalidArgument, "logit_bias bans every token");
  // As in llama-server, the grammar sifts the whole vocabulary only if it must, since that is slow.
  if (grammar == nullptr || grammar->allows(best->token)) return *best;
  llama_token_data_array allowed = all_tokens();
  grammar->sift(allowed);
  best = allowed.size > 0 ? pick_from(allowed, position) : std::nullopt;
  if (!best) {
    fail(ErrorKind::kInvalidArgument,
         "the grammar or schema cannot be met: the model has no token for what must come next, or "
         "logit_bias or ignore_eos bans it");
  }
  return *best;
}

std::optional<Sampler::Pick> Sampler::pick_from(llama_token_data_array kept, Position position) {
  llama_sampler_apply(filters_.get(), &kept);
  const std::uint64_t key = mix(mix(seed_) ^ static_cast<std::uint64_t>(raw(position)));
  Token best = LLAMA_TOKEN_NULL;
  double best_score = -std::numeric_limits<double>::infinity();
  double second_score = best_score;
  for (const llama_token_data& candidate : std::span(kept.data, kept.size)) {
    double score = candidate.logit;
    if (options_.temperature > 0)
      score = (score / options_.temperature) + gumbel_noise(key, candidate.id);
    if (!(score > second_score)) continue;
    second_score = std::min(score, best_score);
    if (score > best_score) {
      best = candidate.id;
      best_score = score;
    }
  }
  if (best == LLAMA_TOKEN_NULL) return std::nullopt;
  return Pick{best, best_score - second_score};
}

}  // namespace baton
