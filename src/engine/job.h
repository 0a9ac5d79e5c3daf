#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "baton/chat.h"
#include "chat/text_stream.h"
#include "engine/cache_keys.h"
#include "engine/generation_state.h"
#include "engine/hook_runner.h"
#include "engine/line_limits.h"
#include "engine/reasoning_watch.h"
#include "engine/request_check.h"
#include "engine/request_recorder.h"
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
  /// The second text of a pair starts at `second_text`, unless that is 0.
  Job(Request request, int second_text, const JobRules& rules,
      std::shared_ptr<Generation::State> reader);
  ~Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// The loop has taken it on, so from now on the observers hear of exactly one end too.
  /// `on_end` is called once, before the reader hears of the end.
  void accept(RequestId id, Observers& observers, std::function<void()> on_end);
  RequestRecorder& recorder() { return recorder_; }

  /// Absent if it neither uses the caches nor adds to them.
  const std::optional<CacheKeys>& keys() const { return keys_; }
  /// What the ring is to continue, with the output so far.
  Prompt to_compute() const;
  /// Adds what only the job knows to the first step since it was admitted.
  void introduce(Step& step) const;
  /// Marks the rows of its second text, if it has one. They end with the step's row `last`.
  void mark_second_text(Step& step, int last) const;
  std::vector<PlacedTile>& tiles() { return tiles_; }
  Projector* projector() const { return rules_.projector; }
  /// What proposers may know of it.
  RequestInfo info() const;
  /// The most tokens that the ring may have to compute for it, which the last is not.
  int longest() const { return static_cast<int>(lead_in().size()) + max_tokens_ - 1; }
  const std::vector<Token>& output() const { return output_; }
  const Summary& summary() const { return summary_; }
  bool wants_no_tokens() const { return max_tokens_ == 0; }
  /// Its prompt has tokens that still need a `score`.
  bool is_scoring() const { return !scores_.empty(); }
  Clock::time_point arrival() const { return arrival_; }
  Clock::time_point deadline() const { return deadline_; }
  /// A replay follows the grammar through all the tokens at once, on the loop's thread.
  bool is_quick_to_replay() const { return !grammar_ || grammar_->has_been_cheap(); }
  bool was_admitted() const { return was_admitted_; }
  bool has_ended() const { return !reader_; }

  /// Its first tokens come from the head's memory.
  void start_from_memory(CacheHit hit, Clock::time_point lookup_began);
  /// It has been admitted to the ring, where `cached` of its tokens already were.
  void admit(int cached, Interval time);
  void add_restore_time(std::chrono::nanoseconds time) { summary_.restore_time += time; }

  void count_draft_token() { ++summary_.drafted_tokens; }

  /// Scores the prompt's token after `position`, unless that has been done.
  void score(Position position, std::span<const float> logits);
  /// Samples a token and emits it, or fails; or, if the model pools, ends with `logits` as they
  /// are. `draft_token` is the one for it that has been sent, if any.
  void advance(std::span<const float> logits, std::optional<Token> draft_token = std::nullopt);
  /// Emits the tokens that an equal request got, until it ends or fails.
  void replay(std::span<const Token> tokens);

  void finish(FinishReason reason, Output last = {});
  void fail(const Error& error);

 private:
  /// What the output follows: the prompt, unless that goes to an encoder.
  std::span<const Token> lead_in() const {
    return rules_.decoder_start ? std::span(&*rules_.decoder_start, 1) : std::span(request_.prompt);
  }
  Token pick(std::span<const float> logits);
  int length() const { return static_cast<int>(lead_in().size() + output_.size()); }
  /// Hands the next token to the reader. That may end the job. Logprobs need the `logits`.
  void emit(Token token, std::span<const float> logits);

  const JobRules rules_;
  const Vocabulary& vocabulary_;
  Request request_;
  int second_text_;
  std::vector<PlacedTile> tiles_;
  int max_tokens_;
  std::optional<CacheKeys> keys_;
  Sampler sampler_;
  std::optional<Grammar> grammar_;
  std::optional<ReasoningWatch> reasoning_;
  std::optional<HookRunner> hook_runner_;
  RequestId id_{};
  RequestRecorder recorder_;
  std::function<void()> on_end_ = [] {};
  /// Those of the prompt so far, until they are complete.
  std::vector<TokenLogprobs> scores_;
  TextStream text_;
  LineLimits line_limits_{request_};
  /// Looks for the stop texts that count only in the answer.
  ReplyParser parser_;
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
