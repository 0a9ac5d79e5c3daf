#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "chat/text_stream.h"
#include "engine/cache_keys.h"
#include "engine/generation_state.h"
#include "engine/reasoning_watch.h"
#include "engine/sampler.h"
#include "engine/speculation/proposer.h"
#include "model/vocabulary.h"
#include "schedule/scheduler.h"

namespace baton {

/// One request inside the generation loop: it turns logits into tokens and text, and knows when
/// to stop. Its reader is told of exactly one end, at the latest when the job is destroyed.
class Job {
 public:
  /// Throws `kInvalidArgument` or `kContextLength` for a request that cannot be served.
  Job(Request request, const Vocabulary& vocabulary, int context_tokens,
      std::shared_ptr<Generation::State> reader);
  ~Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Absent if it neither uses the caches nor adds to them.
  const std::optional<CacheKeys>& keys() const { return keys_; }
  /// The prompt and the output so far.
  Prompt to_compute() const;
  /// What proposers may know of it.
  Subject subject(RequestId id) const;
  /// The most tokens that the ring may have to compute for it, which the last is not.
  int longest() const { return summary_.prompt_tokens + max_tokens_ - 1; }
  const std::vector<Token>& output() const { return output_; }
  const Summary& summary() const { return summary_; }
  bool wants_no_tokens() const { return max_tokens_ == 0; }
  /// Its prompt has tokens that still need a `score`.
  bool is_scoring() const { return !scores_.empty(); }
  Clock::time_point arrival() const { return arrival_; }
  Clock::time_point deadline() const { return deadline_; }
  bool was_admitted() const { return was_admitted_; }
  bool has_ended() const { return !reader_; }

  /// Its first tokens come from the head's memory.
  void start_from_memory(CacheHit hit);
  /// It has been admitted to the ring, where `cached` of its tokens already were.
  void admit(int cached);
  void add_restore_time(std::chrono::nanoseconds time) { summary_.restore_time += time; }

  void count_guess() { ++summary_.drafted_tokens; }

  /// Scores the prompt's token after `position`, unless that has been done.
  void score(Position position, std::span<const float> logits);
  /// Samples a token and emits it, or fails. `guess` is the one for it that has been sent, if any.
  void advance(std::span<const float> logits, std::optional<Token> guess = std::nullopt);
  /// Emits the tokens that an equal request got, until it ends or fails.
  void replay(std::span<const Token> tokens);

  void finish(FinishReason reason, Output last = {});
  void fail(const Error& error);

 private:
  Token pick(std::span<const float> logits);
  /// Hands the next token to the reader. That may end the job. Logprobs need the `logits`.
  void emit(Token token, std::span<const float> logits);

  Request request_;
  const Vocabulary& vocabulary_;
  int max_tokens_;
  std::optional<CacheKeys> keys_;
  Sampler sampler_;
  std::optional<Grammar> grammar_;
  std::optional<ReasoningWatch> reasoning_;
  /// Those of the prompt so far, until they are complete.
  std::vector<TokenLogprobs> scores_;
  TextStream text_;
  /// Null once the job has ended.
  std::shared_ptr<Generation::State> reader_;
  std::vector<Token> output_;
  Summary summary_;
  bool was_admitted_ = false;
  Clock::time_point arrival_ = Clock::now();
  Clock::time_point deadline_ = Clock::time_point::max();
  std::optional<Clock::time_point> started_;
  std::optional<Clock::time_point> first_token_;
};

}  // namespace baton
