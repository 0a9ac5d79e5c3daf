#include "engine/request_check.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "chat/text_stream.h"
#include "engine/logprobs.h"
#include "engine/sampler.h"

namespace baton {

int longest_request(const ModelFile& model, const StageLimits& limits) {
  const int most = std::min(limits.context_tokens, model.trained_context());
  return model.kind() == ModelKind::kDecoder ? most : std::min(most, limits.step_rows);
}

JobRules job_rules(const ServedModel& model, const StageLimits& limits, Projector* projector) {
  JobRules rules{.vocabulary = model.vocabulary,
                 .token_trie = model.token_trie,
                 .hooks = model.options.observers.hooks,
                 .context_tokens = longest_request(model.file, limits),
                 .step_rows = limits.step_rows,
                 .pools = model.file.pools(),
                 .caches = model.options.prefix_cache,
                 .projector = projector,
                 .adapters = model.file.adapters().size()};
  if (model.file.kind() == ModelKind::kDecoder || rules.pools) return rules;
  const std::int64_t start = model.file.parameter("decoder_start_token_id")
                                 .value_or(llama_vocab_bos(model.vocabulary.get()));
  if (start < 0 || start >= model.vocabulary.size())
    model.file.reject("it has no token for its decoder to start with");
  rules.decoder_start = static_cast<Token>(start);
  return rules;
}

void check_adapter_scales(std::span<const float> scales, std::size_t adapters) {
  if (scales.size() != adapters) {
    fail(ErrorKind::kInvalidArgument, "there are {} scales for {} adapters", scales.size(),
         adapters);
  }
  for (const float scale : scales) check_range("an adapter's scale", scale, -1000, 1000);
}

Request prepare_request(Request request, const JobRules& rules) {
  const Vocabulary& vocabulary = rules.vocabulary;
  if (request.prompt.empty()) fail(ErrorKind::kInvalidArgument, "the prompt yields no tokens");
  if (std::ssize(request.prompt) > rules.context_tokens)
    reject_long_prompt(request.prompt.size(), rules.context_tokens);
  if (request.score_prompt && (rules.decoder_start || !request.image_tiles.empty())) {
    fail(ErrorKind::kInvalidArgument,
         "a prompt's logprobs are unsupported with images, and for an encoder-decoder model");
  }
  if (request.max_tokens.value_or(0) < 0)
    fail(ErrorKind::kInvalidArgument, "max_tokens is negative");
  check_stops(request.stop);
  check_range("the number of top logprobs", request.logprobs.value_or(0), 0, kMostTopLogprobs);
  check_sampling(request.sampling);
  for (const Token token : request.prompt) {
    if (token >= 0 || request.image_tiles.empty()) vocabulary.check(token, "the prompt");
  }
  for (const Token token : request.stop_tokens) vocabulary.check(token, "the stop tokens");
  if (request.reasoning) {
    for (const Token token : request.reasoning->closing) vocabulary.check(token, "the reasoning");
  }
  for (const auto& [token, bias] : request.sampling.logit_bias)
    vocabulary.check(token, "logit_bias");

  if (request.adapter_scales) {
    std::vector<float>& scales = *request.adapter_scales;
    check_adapter_scales(scales, rules.adapters);
    if (std::ranges::count(scales, 0.0F) == std::ssize(scales)) scales.clear();
  }

  request.cache_prompt &= rules.caches;
  std::ranges::copy(vocabulary.end_tokens(), std::back_inserter(request.stop_tokens));
  const auto ban = [&](std::span<const Token> tokens) {
    for (const Token token : tokens)
      request.sampling.logit_bias[token] = -std::numeric_limits<float>::infinity();
  };
  if (request.ignore_eos) ban(request.stop_tokens);
  ban(vocabulary.suppressed_tokens());
  return request;
}

std::vector<PlacedTile> place_tiles(const Request& request, const JobRules& rules) {
  std::vector<PlacedTile> placed;
  for (std::span<const Token> rest = request.prompt; !rest.empty();) {
    if (rest.front() >= 0) {
      rest = rest.subspan(1);
      continue;
    }
    const auto tile = std::ranges::find_if(request.image_tiles, [&](const auto& one) {
      return one && one->projector == rules.projector &&
             std::ranges::equal(one->tokens, rest.first(std::min(rest.size(), one->tokens.size())));
    });
    if (tile == request.image_tiles.end())
      fail(ErrorKind::kInvalidArgument, "the prompt has rows of an image that it does not have");
    MediaSpan span = (*tile)->span;
    if (!span.is_causal && span.rows > rules.step_rows) {
      fail(ErrorKind::kInvalidArgument,
           "this model reads an image's {0} tokens at once; start the server with -ub {0} or more",
           span.rows);
    }
    span.start = static_cast<int>(request.prompt.size() - rest.size());
    placed.push_back({*tile, span});
    rest = rest.subspan(span.rows);
  }
  return placed;
}

}  // namespace baton
