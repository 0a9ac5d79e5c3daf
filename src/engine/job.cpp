#include "engine/job.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/fail.h"
#include "engine/logprobs.h"

namespace baton {
namespace {

/// Stop texts are searched for on the generation loop's thread.
constexpr std::size_t kMaxStops = 256;
constexpr std::size_t kMaxStopBytes = 1024;

/// Checks the request, and adds the model's end tokens to its stops or to its bans.
Request prepared(Request request, const Vocabulary& vocabulary, int context_tokens) {
  if (request.prompt.empty()) fail(ErrorKind::kInvalidArgument, "the prompt yields no tokens");
  if (std::ssize(request.prompt) > context_tokens) {
    fail(ErrorKind::kContextLength, "prompt is too long: {} tokens > {} maximum",
         request.prompt.size(), context_tokens);
  }
  if (request.max_tokens.value_or(0) < 0)
    fail(ErrorKind::kInvalidArgument, "max_tokens is negative");
  const auto too_long = [](const std::string& stop) { return stop.size() > kMaxStopBytes; };
  if (request.stop.size() > kMaxStops || std::ranges::any_of(request.stop, too_long)) {
    fail(ErrorKind::kInvalidArgument, "stop may have at most {} texts of {} bytes each", kMaxStops,
         kMaxStopBytes);
  }
  check_range("the number of top logprobs", request.logprobs.value_or(0), 0, kMostTopLogprobs);
  check_sampling(request.sampling);
  for (const Token token : request.prompt) vocabulary.check(token, "the prompt");
  for (const Token token : request.stop_tokens) vocabulary.check(token, "the stop tokens");
  if (request.reasoning) {
    for (const Token token : request.reasoning->closing) vocabulary.check(token, "the reasoning");
  }
  for (const auto& [token, bias] : request.sampling.logit_bias)
    vocabulary.check(token, "logit_bias");

  std::ranges::copy(vocabulary.end_tokens(), std::back_inserter(request.stop_tokens));
  if (request.ignore_eos) {
    for (const Token token : request.stop_tokens) {
      request.sampling.logit_bias[token] = -std::numeric_limits<float>::infinity();
    }
  }
  return request;
}

}  // namespace

Job::Job(Request request, const Vocabulary& vocabulary, int context_tokens,
         std::shared_ptr<Generation::State> reader)
    : request_(prepared(std::move(request), vocabulary, context_tokens)),
      vocabulary_(vocabulary),
      max_tokens_(std::min(request_.max_tokens.value_or(context_tokens),
                           context_tokens - static_cast<int>(request_.prompt.size()))),
      keys_(request_.cache_prompt ? std::optional<CacheKeys>(request_) : std::nullopt),
      sampler_(request_.sampling, request_.prompt, context_tokens),
      text_(request_.stop),
      reader_(std::move(reader)),
      summary_{.prompt_tokens = static_cast<int>(request_.prompt.size())} {
  if (!request_.grammar.empty()) grammar_.emplace(vocabulary, request_.grammar);
  if (request_.reasoning) reasoning_.emplace(*request_.reasoning);
  if (request_.score_prompt) {
    const Token first = request_.prompt.front();
    scores_ = {{{first, vocabulary.spelled(first), std::numeric_limits<float>::quiet_NaN()}, {}}};
  }
  if (request_.timeout && *request_.timeout < std::chrono::days(365)) {
    deadline_ = arrival_ + *request_.timeout;
  }
}

Job::~Job() { fail(Error(ErrorKind::kUnavailable, "the server is shutting down")); }

Prompt Job::to_compute() const {
  Prompt prompt{request_.prompt, keys_ ? Tenant(keys_->tenant) : std::nullopt, request_.boundaries,
                is_scoring()};
  prompt.tokens.insert(prompt.tokens.end(), output_.begin(), output_.end());
  return prompt;
}

Subject Job::subject(RequestId id) const {
  Subject subject{id, request_.ids, request_.tenant, keys_ ? Tenant(keys_->tenant) : std::nullopt,
                  request_.sampling};
  if (subject.ids.request.empty()) subject.ids.request = std::to_string(raw(id));
  subject.sampling.seed = sampler_.seed();
  return subject;
}

void Job::start_from_memory(CacheHit hit) {
  started_ = Clock::now();
  reader_->start();
  summary_.cache_hit = hit;
  summary_.cached_tokens = summary_.prompt_tokens;
}

void Job::admit(int cached) {
  if (std::exchange(was_admitted_, true)) return;
  summary_.cached_tokens = std::min(cached, summary_.prompt_tokens);
  if (started_) return;
  started_ = Clock::now();
  reader_->start();
  if (cached > 0) summary_.cache_hit = CacheHit::kPrefix;
}

void Job::score(Position position, std::span<const float> logits) {
  if (raw(position) + 1 != std::ssize(scores_)) return;
  const Token token = request_.prompt[scores_.size()];
  scores_.push_back(find_logprobs(logits, token, request_.logprobs.value_or(0), vocabulary_));
}

Token Job::pick(std::span<const float> logits) {
  const std::optional<Token> forced = reasoning_ ? reasoning_->forced() : std::nullopt;
  if (forced && (!grammar_ || grammar_->allows(*forced))) return *forced;
  const Position position{summary_.prompt_tokens + static_cast<int>(output_.size())};
  return sampler_.pick(logits, position, grammar_ ? &*grammar_ : nullptr).token;
}

void Job::advance(std::span<const float> logits, std::optional<Token> guess) {
  if (is_scoring()) reader_->deliver({.prompt_logprobs = std::exchange(scores_, {})});
  if (wants_no_tokens()) {
    finish(FinishReason::kLength);
    return;
  }
  try {
    const Token token = pick(logits);
    if (token == guess) ++summary_.accepted_tokens;
    emit(token, logits);
  } catch (const std::exception& error) {
    fail(to_error(error));
  }
}

void Job::replay(std::span<const Token> tokens) {
  try {
    for (auto token = tokens.begin(); token != tokens.end() && !has_ended(); ++token)
      emit(*token, {});
  } catch (const std::exception& error) {
    fail(to_error(error));
  }
}

void Job::emit(Token token, std::span<const float> logits) {
  if (!first_token_) first_token_ = Clock::now();
  const bool is_end = std::ranges::count(request_.stop_tokens, token) > 0;
  if (grammar_ && !is_end) grammar_->accept(token);
  sampler_.accept(token);
  output_.push_back(token);
  const bool is_spelled = std::ranges::count(request_.spelled_tokens, token) > 0;
  const std::string bytes = is_spelled ? vocabulary_.spelled(token) : vocabulary_.piece(token);
  if (reasoning_) reasoning_->accept(token, bytes);
  Output output{is_end ? "" : text_.push(bytes), {token}, std::nullopt};
  if (request_.logprobs && !is_end) {
    output.logprobs = {find_logprobs(logits, token, *request_.logprobs, vocabulary_)};
    output.logprobs[0].chosen.bytes = bytes;
  }
  const bool stops = is_end || text_.stopped();
  if (stops || std::ssize(output_) == max_tokens_) {
    finish(stops ? FinishReason::kStop : FinishReason::kLength, std::move(output));
  } else {
    reader_->deliver(output);
  }
}

void Job::finish(FinishReason reason, Output last) {
  const Clock::time_point now = Clock::now();
  const Clock::time_point first_token = first_token_.value_or(now);
  summary_.reason = reason;
  summary_.generated_tokens = static_cast<int>(output_.size());
  summary_.reasoning_tokens = reasoning_ ? reasoning_->tokens() : 0;
  summary_.stop_text = text_.stop_text();
  summary_.prompt_time = first_token - started_.value_or(first_token);
  summary_.generation_time = now - first_token;
  last.text += text_.finish();
  last.summary = summary_;
  std::exchange(reader_, nullptr)->deliver(last);
}

void Job::fail(const Error& error) {
  if (reader_) std::exchange(reader_, nullptr)->fail(error);
}

}  // namespace baton
