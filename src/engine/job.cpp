#include "engine/job.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/fail.h"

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
  check_sampling(request.sampling);
  for (const Token token : request.prompt) vocabulary.check(token, "the prompt");
  for (const Token token : request.stop_tokens) vocabulary.check(token, "the stop tokens");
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
      sampler_(request_.sampling, request_.prompt, context_tokens),
      text_(request_.stop),
      reader_(std::move(reader)) {
  if (request_.timeout && *request_.timeout < std::chrono::days(365)) {
    deadline_ = Clock::now() + *request_.timeout;
  }
}

Job::~Job() { fail(Error(ErrorKind::kUnavailable, "the server is shutting down")); }

void Job::start() {
  if (!started_) started_ = Clock::now();
}

std::optional<Token> Job::advance(std::span<const float> logits) {
  if (!first_token_) first_token_ = Clock::now();
  if (max_tokens_ == 0) {
    finish(FinishReason::kLength);
    return std::nullopt;
  }
  const Token token =
      sampler_.pick(logits, Position{static_cast<int>(prompt().size()) + generated_});
  ++generated_;
  const bool is_end = std::ranges::count(request_.stop_tokens, token) > 0;
  Output output{is_end ? "" : text_.push(vocabulary_.piece(token)), {token}, std::nullopt};
  const bool stops = is_end || text_.stopped();
  if (stops || generated_ == max_tokens_) {
    finish(stops ? FinishReason::kStop : FinishReason::kLength, std::move(output));
    return std::nullopt;
  }
  reader_->deliver(output);
  return token;
}

void Job::finish(FinishReason reason, Output last) {
  const Clock::time_point now = Clock::now();
  const Clock::time_point first_token = first_token_.value_or(now);
  last.text += text_.finish();
  last.summary = Summary{reason, static_cast<int>(prompt().size()), generated_,
                         first_token - started_.value_or(first_token), now - first_token};
  std::exchange(reader_, nullptr)->deliver(last);
}

void Job::fail(const Error& error) {
  if (reader_) std::exchange(reader_, nullptr)->fail(error);
}

}  // namespace baton
