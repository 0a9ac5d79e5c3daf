#include "http/sampling.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "engine/sampling_fields.h"

namespace baton::http {
namespace {

/// OpenAI's `{"id": bias}`, or llama-server's `[[id, bias]]`. In both, a text stands for each of
/// its tokens, and `false` bans them.
void read_logit_bias(const Field& field, const Engine& engine, std::map<Token, float>& biases) {
  const auto add = [&](const Json& target, const Field& bias) {
    if (!target.is_string() &&
        (!target.is_number_integer() || !std::in_range<Token>(target.get<std::int64_t>())))
      field.reject("must map token ids or texts to numbers");
    const std::vector<Token> tokens =
        target.is_string() ? engine.tokenize(target.get<std::string>(), {false, false})
                           : std::vector{target.get<Token>()};
    for (const Token token : tokens) {
      biases[token] = bias.json() == false ? -std::numeric_limits<float>::infinity()
                                           : std::clamp(bias.real(0), -1e9F, 1e9F);
    }
  };
  if (field.json().is_object()) {
    for (const auto& entry : field.json().items()) {
      const std::optional<std::int64_t> id = parse_integer(entry.key());
      add(id ? Json(*id) : Json(entry.key()), Field(entry.value(), "logit_bias"));
    }
  } else {
    for (const Field& entry : field.any_elements()) {
      const std::vector<Field> pair = entry.elements();
      if (pair.size() != 2) entry.reject("must be a token id and a number");
      add(pair[0].json(), pair[1]);
    }
  }
}

std::vector<std::string> texts_in(const Field& list) {
  std::vector<std::string> texts;
  for (const Field& text : list.elements()) texts.push_back(text.text());
  return texts;
}

}  // namespace

SamplingOptions read_sampling(const Field& body, const Service& service,
                              std::vector<std::string>& warnings) {
  SamplingOptions options =
      overlaid(service.engine.model().sampling, service.options.defaults.sampling);
  for (const SamplingField& field : sampling_fields()) {
    const Field given = body[field.name];
    if (given.present())
      field.set(options, field.is_whole() ? given.integer(0) : double{given.real(0)});
  }
  // The name that vLLM and transformers have for it.
  if (const Field given = body["repetition_penalty"]; given.present())
    options.repeat_penalty = std::clamp(given.real(1), 0.01F, 100.0F);
  if (const Field given = body["dry_sequence_breakers"]; given.present())
    options.dry_sequence_breakers = texts_in(given);
  if (const Field given = body["samplers"]; given.present()) {
    std::vector<std::string> unknown;
    options.samplers = given.json().is_string() ? samplers_lettered(given.text(), unknown)
                                                : samplers_named(texts_in(given), unknown);
    if (!unknown.empty()) warnings.push_back(fmt::format("the sampler {:.40}", unknown.front()));
  }
  read_logit_bias(body["logit_bias"], service.engine, options.logit_bias);
  // llama-server's clients send -1 for "any", with or without its sign.
  if (const Field seed = body["seed"];
      seed.integer(-1) != -1 && seed.json() != std::numeric_limits<std::uint32_t>::max()) {
    if (!seed.json().is_number_integer()) seed.reject("must be an integer of 64 bits");
    options.seed = seed.json().get<std::uint64_t>();
  }
  return options;
}

Json describe_sampling(const SamplingOptions& sampling) {
  Json settings = {{"seed", sampling.seed ? Json(*sampling.seed) : Json(-1)}};
  for (const SamplingField& field : sampling_fields()) {
    const double value = field.get(sampling);
    settings[field.name] = field.is_whole() ? Json(static_cast<int>(value)) : Json(value);
  }
  settings["dry_sequence_breakers"] = sampling.dry_sequence_breakers;
  settings["samplers"] = sampling.samplers;
  return settings;
}

std::vector<float> read_adapter_scales(const Field& list, const Engine& engine) {
  std::vector<float> scales(engine.adapters().size());
  for (const Field& entry : list.elements()) {
    const int id = entry["id"].integer(-1);
    if (id < 0 || id >= std::ssize(scales)) {
      entry["id"].reject(
          fmt::format("names no adapter; --lora has given the server {}", scales.size()));
    }
    scales[id] = entry["scale"].real(0);
  }
  return scales;
}

}  // namespace baton::http
