#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <set>

#include "base/fail.h"
#include "base/split_mix.h"
#include "llama/versions.h"

namespace baton {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::uint64_t mix(std::uint64_t x) { return split_mix(x + kSplitMixStep); }

double gumbel_noise(std::uint64_t key, Token token) {
  const std::uint64_t bits = mix(key ^ static_cast<std::uint64_t>(token)) >> 12;
  return -std::log(-std::log((static_cast<double>(bits) + 0.5) * 0x1p-52));
}

int window_of(int last_n, int context_tokens) {
  return last_n < 0 ? context_tokens : std::min(last_n, context_tokens);
}

std::uint64_t random_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

}  // namespace

bool has_sampler_state(const SamplingOptions& options) {
  return options.mirostat != 0 || options.xtc_probability > 0 ||
         std::ranges::count(options.samplers, "adaptive_p") > 0;
}

Sampler::Sampler(const SamplingOptions& options, std::span<const Token> history, int context_tokens,
                 int vocabulary_size, const llama_vocab* vocabulary)
    : options_(options),
      seed_(options.seed ? *options.seed : random_seed()),
      filters_(llama_sampler_chain_init({.no_perf = true})) {
  std::vector<std::string_view> names(options.samplers.begin(), options.samplers.end());
  if (options.mirostat != 0) names = {"temperature", "mirostat"};
  // That sampler makes the pick, wherever it is named.
  if (std::erase(names, "adaptive_p") > 0) names.emplace_back("adaptive_p");
  if (!names.empty() && names.back() == "temperature" && options.dynatemp_range == 0) {
    temperature_ = options.temperature;
    names.pop_back();
  }
  std::set<std::string_view> seen;
  for (const std::string_view name : names) {
    // The infill sampler compares every pair of candidates, and each repeat may sort them all.
    constexpr int kFewCandidates = 256;
    if (name == "infill" || !seen.insert(name).second)
      llama_sampler_chain_add(filters_.get(), llama_sampler_init_top_k(kFewCandidates));
    if (llama_sampler* const filter =
            make_filter(name, context_tokens, vocabulary_size, vocabulary))
      llama_sampler_chain_add(filters_.get(), filter);
  }
  const int window = std::max(
      window_of(options.repeat_last_n, context_tokens),
      options.dry_multiplier == 0 ? 0 : window_of(options.dry_penalty_last_n, context_tokens));
  for (const Token token : history.last(std::min<std::size_t>(history.size(), window))) {
    if (token >= 0) accept(token);
  }
}

llama_sampler* Sampler::make_filter(std::string_view name, int context_tokens, int vocabulary_size,
                                    const llama_vocab* vocabulary) const {
  const SamplingOptions& given = options_;
  const std::size_t least = std::max(given.min_keep, 1);
  // libllama takes the last number for "any".
  const auto seed = static_cast<std::uint32_t>(mix(seed_) % LLAMA_DEFAULT_SEED);
  if (name == "penalties") {
    return make_penalties(vocabulary_size, window_of(given.repeat_last_n, context_tokens),
                          given.repeat_penalty, given.frequency_penalty, given.presence_penalty);
  }
  if (name == "dry" && given.dry_multiplier != 0 && vocabulary != nullptr) {
    std::vector<const char*> breakers;
    breakers.reserve(given.dry_sequence_breakers.size());
    for (const std::string& breaker : given.dry_sequence_breakers)
      breakers.push_back(breaker.c_str());
    return make_dry(*vocabulary, window_of(given.dry_penalty_last_n, context_tokens),
                    given.dry_multiplier, given.dry_base, given.dry_allowed_length, breakers);
  }
  if (name == "infill" && vocabulary != nullptr) return llama_sampler_init_infill(vocabulary);
  if (name == "typ_p") return llama_sampler_init_typical(given.typical_p, least);
  if (name == "xtc")
    return llama_sampler_init_xtc(given.xtc_probability, given.xtc_threshold, least, seed);
  if (name == "temperature") {
    return llama_sampler_init_temp_ext(given.temperature, given.dynatemp_range,
                                       given.dynatemp_exponent);
  }
  if (name == "adaptive_p")
    return llama_sampler_init_adaptive_p(given.adaptive_target, given.adaptive_decay, seed);
  if (name == "mirostat") {
    constexpr int kTokensForEstimate = 100;
    return given.mirostat == 2
               ? llama_sampler_init_mirostat_v2(seed, given.mirostat_tau, given.mirostat_eta)
               : llama_sampler_init_mirostat(vocabulary_size, seed, given.mirostat_tau,
                                             given.mirostat_eta, kTokensForEstimate);
  }
  // The rest always keep the likeliest token.
  if (temperature_ == 0 && given.typical_p == 1 && given.xtc_probability == 0 &&
      std::ranges::equal(given.samplers, SamplingOptions().samplers)) {
    return nullptr;
  }
  if (name == "top_n_sigma") return llama_sampler_init_top_n_sigma(given.top_n_sigma);
  if (name == "top_k") return llama_sampler_init_top_k(given.top_k);
  if (name == "top_p") return llama_sampler_init_top_p(given.top_p, least);
  return name == "min_p" ? llama_sampler_init_min_p(given.min_p, least) : nullptr;
}

Sampler::Pick Sampler::pick(std::span<const float> logits, Position position, Grammar* grammar) {
  thread_local std::vector<llama_token_data> candidates;
  candidates.resize(logits.size());
  bool all_numbers = true;
  for (std::size_t id = 0; id < logits.size(); ++id) {
    candidates[id] = {static_cast<Token>(id), logits[id], 0};
    all_numbers &= logits[id] < kInfinity;
  }
  if (!all_numbers)
    fail(ErrorKind::kInternal, "the model's logits are not numbers; its weights may be damaged");
  for (const auto& [token, bias] : options_.logit_bias) candidates[token].logit += bias;
  std::optional<Pick> best = pick_from(candidates, position);
  if (!best) fail(ErrorKind::kInvalidArgument, "logit_bias bans every token");
  // As in llama-server, the grammar sifts the whole vocabulary only if it must, since that is slow.
  if (grammar == nullptr || grammar->allows(best->token)) return *best;
  candidates.clear();
  auto bias = options_.logit_bias.begin();
  for (const Token token : grammar->allowed()) {
    while (bias != options_.logit_bias.end() && bias->first < token) ++bias;
    const bool is_biased = bias != options_.logit_bias.end() && bias->first == token;
    candidates.push_back({token, logits[token] + (is_biased ? bias->second : 0), 0});
  }
  best = pick_from(candidates, position);
  if (!best) {
    fail(ErrorKind::kInvalidArgument,
         "the grammar or schema cannot be met: the model has no token for what must come next, or "
         "logit_bias or ignore_eos bans it");
  }
  return *best;
}

std::optional<Sampler::Pick> Sampler::pick_from(std::span<llama_token_data> candidates,
                                                Position position) {
  const auto is_possible = [](const llama_token_data& one) { return one.logit > -kInfinity; };
  if (std::ranges::none_of(candidates, is_possible)) return std::nullopt;
  llama_token_data_array kept{candidates.data(), candidates.size(), -1, false};
  llama_sampler_apply(filters_.get(), &kept);
  kept_ = {kept.data, kept.size};
  if (kept.selected >= 0) return Pick{kept.data[kept.selected].id};
  const std::uint64_t key = mix(mix(seed_) ^ static_cast<std::uint64_t>(raw(position)));
  Token best = LLAMA_TOKEN_NULL;
  double best_score = -std::numeric_limits<double>::infinity();
  double second_score = best_score;
  for (const llama_token_data& candidate : kept_) {
    double score = candidate.logit;
    if (temperature_ > 0) score = (score / temperature_) + gumbel_noise(key, candidate.id);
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

std::vector<float> Sampler::take_logits(std::size_t tokens) {
  if (kept_.empty()) return {};
  std::vector<float> logits(tokens, -kInfinity);
  const llama_token_data& best = *std::ranges::max_element(kept_, {}, &llama_token_data::logit);
  for (const llama_token_data& one : temperature_ > 0 ? kept_ : std::span(&best, 1))
    logits[one.id] = temperature_ > 0 ? one.logit / temperature_ : 0;
  kept_ = {};
  return logits;
}

}  // namespace baton
