#include "engine/sampling_fields.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/text.h"
#include "model/model_file.h"

namespace baton {
namespace {

using Sampling = SamplingOptions;

constexpr double kLeastInt = std::numeric_limits<int>::min();
constexpr double kMostInt = std::numeric_limits<int>::max();

// clang-format off
constexpr auto kSamplingFields = std::to_array<SamplingField>({
    {"temperature", "--temp,--temperature", "temp", &Sampling::temperature, 0, 100,
     "The temperature of requests that give none; 0 picks the likeliest token"},
    {"top_k", "--top-k", "top_k", &Sampling::top_k, kLeastInt, kMostInt,
     "Keep this many of the likeliest tokens; 0 for all"},
    {"top_p", "--top-p", "top_p", &Sampling::top_p, 0, 1,
     "Keep the likeliest tokens that together have this probability"},
    {"min_p", "--min-p", "min_p", &Sampling::min_p, 0, 1,
     "Drop tokens less likely than this share of the likeliest"},
    {"repeat_penalty", "--repeat-penalty", "penalty_repeat", &Sampling::repeat_penalty, 0.01F, 100,
     "Divides the logits of recent tokens"},
    {"presence_penalty", "--presence-penalty", "penalty_present", &Sampling::presence_penalty,
     -100, 100, "Is taken once from the logits of recent tokens"},
    {"frequency_penalty", "--frequency-penalty", "penalty_freq", &Sampling::frequency_penalty,
     -100, 100, "Is taken from them once for each use"},
    {"repeat_last_n", "--repeat-last-n", "penalty_last_n", &Sampling::repeat_last_n, -1, kMostInt,
     "How many tokens count as recent; -1 for all"},
    {"typical_p", "--typical,--typical-p", "typical_p", &Sampling::typical_p, 0, 1,
     "Keep the most typical tokens that together have this probability"},
    {"top_n_sigma", "--top-nsigma,--top-n-sigma", "top_n_sigma", &Sampling::top_n_sigma, -1, 1000,
     "Keep the logits within this many standard deviations of the best; -1 for all"},
    {"xtc_probability", "--xtc-probability", "xtc_probability", &Sampling::xtc_probability, 0, 1,
     "How often XTC drops all but the last of the likeliest tokens"},
    {"xtc_threshold", "--xtc-threshold", "xtc_threshold", &Sampling::xtc_threshold, 0, 1,
     "The probability from which XTC counts a token among those"},
    {"dynatemp_range", "--dynatemp-range", "dynatemp_range", &Sampling::dynatemp_range, 0, 100,
     "How far the temperature moves with the entropy"},
    {"dynatemp_exponent", "--dynatemp-exp", "dynatemp_exponent", &Sampling::dynatemp_exponent,
     0, 100, "The exponent of that entropy"},
    {"dry_multiplier", "--dry-multiplier", "dry_multiplier", &Sampling::dry_multiplier, -100, 100,
     "DRY's penalty for a token that extends a repetition"},
    {"dry_base", "--dry-base", "dry_base", &Sampling::dry_base, 1, 100,
     "What each further repeated token multiplies that by"},
    {"dry_allowed_length", "--dry-allowed-length", "dry_allowed_length",
     &Sampling::dry_allowed_length, 0, kMostInt, "The longest repetition that DRY leaves alone"},
    {"dry_penalty_last_n", "--dry-penalty-last-n", "dry_penalty_last_n",
     &Sampling::dry_penalty_last_n, -1, kMostInt, "How many tokens DRY searches; -1 for all"},
    {"mirostat", "--mirostat", "mirostat", &Sampling::mirostat, 0, 2,
     "Mirostat's version, 1 or 2, in place of the filters; 0 for none"},
    {"mirostat_tau", "--mirostat-ent", "mirostat_tau", &Sampling::mirostat_tau, 0, 100,
     "The entropy that Mirostat aims at"},
    {"mirostat_eta", "--mirostat-lr", "mirostat_eta", &Sampling::mirostat_eta, 0, 10,
     "Mirostat's learning rate"},
    {"adaptive_target", "--adaptive-target", "adaptive_target", &Sampling::adaptive_target, -1, 1,
     "The probability that the sampler adaptive_p aims at; below 0 for none"},
    {"adaptive_decay", "--adaptive-decay", "adaptive_decay", &Sampling::adaptive_decay, 0, 0.99F,
     "How slowly that sampler forgets"},
    {"min_keep", "--min-keep", "min_keep", &Sampling::min_keep, 0, kMostInt,
     "The fewest tokens that a filter leaves"},
});
// clang-format on

struct SamplerName {
  std::string_view name;
  char letter;
  /// Other spellings, with no dash or underscore, and each between spaces.
  std::string_view others;
};

constexpr auto kSamplerNames = std::to_array<SamplerName>({
    {"penalties", 'e'},
    {"dry", 'd'},
    {"top_n_sigma", 's'},
    {"top_k", 'k'},
    {"typ_p", 'y', " typ typical typicalp "},
    {"top_p", 'p', " nucleus "},
    {"min_p", 'm'},
    {"xtc", 'x'},
    {"temperature", 't', " temp "},
    {"infill", 'i'},
    {"adaptive_p", 'a'},
});

constexpr std::size_t kMostSamplers = 32;
/// libllama searches the whole vocabulary for each.
constexpr std::size_t kMostBreakers = 64;

}  // namespace

double SamplingField::get(const SamplingOptions& options) const {
  return std::visit([&](auto own) -> double { return options.*own; }, member);
}

void SamplingField::set(SamplingOptions& options, double value) const {
  std::visit(
      [&]<typename Number>(Number SamplingOptions::* own) {
        options.*own = static_cast<Number>(std::clamp(value, low, high));
      },
      member);
}

std::span<const SamplingField> sampling_fields() { return kSamplingFields; }

std::vector<std::string> samplers_named(std::span<const std::string> names,
                                        std::vector<std::string>& unknown) {
  const auto bare = [](std::string_view name) {
    return replaced(replaced(lower_case(name), "_", ""), "-", "");
  };
  std::vector<std::string> samplers;
  for (const std::string& name : names) {
    const auto* const found = std::ranges::find_if(kSamplerNames, [&](const SamplerName& one) {
      return bare(name) == bare(one.name) || contains(one.others, " " + bare(name) + " ");
    });
    if (found != kSamplerNames.end()) {
      samplers.emplace_back(found->name);
    } else if (!name.empty()) {
      unknown.push_back(name);
    }
  }
  return samplers;
}

std::vector<std::string> samplers_lettered(std::string_view letters,
                                           std::vector<std::string>& unknown) {
  std::vector<std::string> names;
  for (const char letter : letters.substr(0, kMostSamplers + 1)) {
    const auto* const found = std::ranges::find(kSamplerNames, letter, &SamplerName::letter);
    names.emplace_back(found == kSamplerNames.end() ? std::string_view(&letter, 1) : found->name);
  }
  return samplers_named(names, unknown);
}

void check_sampling(const SamplingOptions& options) {
  for (const SamplingField& field : kSamplingFields) {
    if (field.is_whole()) {
      check_range(field.name, static_cast<int>(field.get(options)), static_cast<int>(field.low),
                  static_cast<int>(field.high));
    } else {
      check_range(field.name, static_cast<float>(field.get(options)), static_cast<float>(field.low),
                  static_cast<float>(field.high));
    }
  }
  for (const auto& [token, bias] : options.logit_bias) {
    if (bias != -std::numeric_limits<float>::infinity())
      check_range("a value of logit_bias", bias, -1e9, 1e9);
  }
  check_range("the number of DRY's sequence breakers", options.dry_sequence_breakers.size(), 0,
              kMostBreakers);
  check_range("the number of samplers", options.samplers.size(), 0, kMostSamplers);
  for (const std::string& name : options.samplers) {
    if (std::ranges::count(kSamplerNames, name, &SamplerName::name) == 0)
      fail(ErrorKind::kInvalidArgument, "there is no sampler '{:.40}'", name);
  }
}

SamplingOptions recommended_sampling(const ModelFile& model) {
  const std::string prefix = "general.sampling.";
  SamplingOptions options;
  for (const SamplingField& field : kSamplingFields) {
    const std::optional<double> value = model.number(prefix + std::string(field.key));
    if (value && !std::isnan(*value)) field.set(options, *value);
  }
  std::vector<std::string> unknown;
  std::vector<std::string> samplers =
      samplers_named(split_trimmed(model.text(prefix + "sequence").value_or(""), ';'), unknown);
  if (!samplers.empty() && samplers.size() <= kMostSamplers) options.samplers = std::move(samplers);
  return options;
}

SamplingOptions overlaid(const SamplingOptions& weaker, SamplingOptions stronger) {
  const SamplingOptions usual;
  for (const SamplingField& field : kSamplingFields) {
    if (field.get(stronger) == field.get(usual)) field.set(stronger, field.get(weaker));
  }
  if (stronger.samplers == usual.samplers) stronger.samplers = weaker.samplers;
  return stronger;
}

}  // namespace baton
