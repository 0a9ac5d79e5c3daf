#include "engine/job.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/fail.h"
#include "engine/logprobs.h"
#include "engine/request_gate.h"

namespace baton {

Job::Job(Request request, int second_text, const JobRules& rules,
         std::shared_ptr<Generation::State> reader)
    : rules_(rules),
      vocabulary_(rules.vocabulary),
      request_(prepare_request(std::move(request), rules)),
      second_text_(second_text),
      tiles_(place_tiles(request_, rules)),
      max_tokens_(std::min(request_.max_tokens.value_or(rules.context_tokens),
                           rules.context_tokens - static_cast<int>(lead_in().size()))),
      keys_(request_.cache_prompt ? std::optional<CacheKeys>(request_) : std::nullopt),
      sampler_(request_.sampling, lead_in(), rules.context_tokens, vocabulary_.size(),
               vocabulary_.get()),
      text_(request_.stop),
      reader_(std::move(reader)),
      summary_{.prompt_tokens = static_cast<int>(request_.prompt.size())} {
  if (!request_.grammar.empty()) grammar_.emplace(rules.token_trie, request_.grammar);
  if (request_.stopping_parser) parser_ = *request_.stopping_parser;
  if (request_.reasoning) reasoning_.emplace(*request_.reasoning);
  if (HookRunner::is_needed(rules.hooks) && !rules.pools) {
    hook_runner_.emplace(rules.hooks, vocabulary_);
    // Its settings no longer decide its tokens.
    if (keys_) keys_->output.clear();
  }
  if (request_.score_prompt) {
    const Token first = request_.prompt.front();
    scores_ = {{{first, vocabulary_.spelled(first), std::numeric_limits<float>::quiet_NaN()}, {}}};
  }
  if (request_.timeout && *request_.timeout < std::chrono::days(365)) {
    deadline_ = arrival_ + *request_.timeout;
  }
}

Job::~Job() {
  if (!has_ended()) fail(shutting_down());
}

void Job::accept(RequestId id, Observers& observers, std::function<void()> on_end) {
  id_ = id;
  on_end_ = std::move(on_end);
  if (request_.ids.request.empty()) request_.ids.request = std::to_string(raw(id));
  recorder_.start(observers, id, request_, arrival_);
}

Prompt Job::to_compute() const {
  Prompt prompt{{lead_in().begin(), lead_in().end()},
                keys_ ? Tenant(keys_->tenant) : std::nullopt,
                request_.boundaries,
                is_scoring()};
  prompt.client = request_.client;
  prompt.call = request_.ids.request;
  prompt.adapter_scales = request_.adapter_scales.value_or(std::vector<float>());
  prompt.tokens.insert(prompt.tokens.end(), output_.begin(), output_.end());
  for (const PlacedTile& tile : tiles_) prompt.media.push_back(tile.span);
  return prompt;
}

void Job::introduce(Step& step) const {
  if (rules_.decoder_start) step.source = request_.prompt;
}

void Job::mark_second_text(Step& step, int last) const {
  for (int i = 0; second_text_ > 0 && i < summary_.prompt_tokens - second_text_; ++i)
    step.rows[last - i].is_second = true;
}

RequestInfo Job::info() const {
  RequestInfo info{id_, request_.ids, request_.tenant, keys_ ? Tenant(keys_->tenant) : std::nullopt,
                   request_.sampling};
  info.sampling.seed = sampler_.seed();
  return info;
}

void Job::start_from_memory(CacheHit hit, Clock::time_point lookup_began) {
  recorder_.looked_up(lookup_began);
  started_ = Clock::now();
  reader_->start();
  summary_.cache_hit = hit;
  summary_.cached_tokens = summary_.prompt_tokens;
}

void Job::admit(int cached, Interval time) {
  if (std::exchange(was_admitted_, true)) {
    // What it was to get from the store may have been damaged.
    if (!output_.empty() || cached >= summary_.cached_tokens) return;
    summary_.cached_tokens = cached;
    if (cached == 0) summary_.cache_hit = CacheHit::kNone;
    return;
  }
  recorder_.admitted(time);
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

void Job::advance(std::span<const float> logits, std::optional<Token> draft_token) {
  if (is_scoring()) reader_->deliver({.prompt_logprobs = std::exchange(scores_, {})});
  if (rules_.pools) return finish(FinishReason::kStop, {.pooled = {logits.begin(), logits.end()}});
  try {
    if (hook_runner_)
      hook_runner_->consult({raw(id_), request_.ids, request_.prompt, output_}, logits);
    if (wants_no_tokens()) return finish(FinishReason::kLength);
    const std::optional<Token> injected =
        hook_runner_ ? hook_runner_->take_injected(grammar_ ? &*grammar_ : nullptr) : std::nullopt;
    if (!injected && hook_runner_ && hook_runner_->wants_stop()) return finish(FinishReason::kStop);
    const Token token = injected ? *injected : pick(logits);
    if (token == draft_token) ++summary_.accepted_tokens;
    const std::vector<float> sampled = request_.logprobs && request_.logprobs_after_sampling
                                           ? sampler_.take_logits(logits.size())
                                           : std::vector<float>();
    emit(token, sampled.empty() ? logits : sampled);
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
  const Clock::time_point picked = recorder_.now();
  const bool is_spelled =
      request_.spells_special_tokens || std::ranges::count(request_.spelled_tokens, token) > 0;
  std::string bytes = is_spelled ? vocabulary_.spelled(token) : vocabulary_.piece(token);
  // The tokenizer puts a space before a text's first word.
  if (rules_.decoder_start && output_.size() == 1 && !grammar_ && bytes.starts_with(' '))
    bytes.erase(0, 1);
  if (reasoning_) reasoning_->accept(token, bytes);
  const bool is_cut = !is_end && line_limits_.ends_with(bytes, *first_token_);
  Output output{is_end ? "" : text_.push(bytes), {token}, std::nullopt};
  if (request_.stopping_parser) parser_.push(output.text);
  recorder_.committed(token, picked);
  if (request_.logprobs && !is_end) {
    output.logprobs = {find_logprobs(logits, token, *request_.logprobs, vocabulary_)};
    output.logprobs[0].chosen.bytes = bytes;
  }
  const bool stops = is_end || text_.stopped() || !parser_.stop_text().empty();
  if (stops || is_cut || std::ssize(output_) == max_tokens_) {
    finish(stops ? FinishReason::kStop : FinishReason::kLength, std::move(output));
  } else {
    reader_->deliver(output);
    recorder_.emitted();
  }
}

void Job::finish(FinishReason reason, Output last) {
  const Clock::time_point now = Clock::now();
  const Clock::time_point first_token = first_token_.value_or(now);
  summary_.reason = reason;
  summary_.generated_tokens = static_cast<int>(output_.size());
  summary_.reasoning_tokens = reasoning_ ? reasoning_->tokens() : 0;
  summary_.stop_text = text_.stopped() ? text_.stop_text() : parser_.stop_text();
  summary_.prompt_time = first_token - started_.value_or(first_token);
  summary_.generation_time = now - first_token;
  last.text += text_.finish();
  last.summary = summary_;
  on_end_();
  recorder_.end(summary_, length(), nullptr);
  std::exchange(reader_, nullptr)->deliver(last);
}

void Job::fail(const Error& error) {
  if (has_ended()) return;
  on_end_();
  recorder_.end(summary_, length(), &error);
  std::exchange(reader_, nullptr)->fail(error);
}

}  // namespace baton
