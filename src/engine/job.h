#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "chat/text_stream.h"
#include "engine/generation_state.h"
#include "engine/sampler.h"
#include "model/vocabulary.h"

namespace baton {

using Clock = std::chrono::steady_clock;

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

  const std::vector<Token>& prompt() const { return request_.prompt; }
  Clock::time_point deadline() const { return deadline_; }

  /// It has been admitted to the ring.
  void start();

  /// Samples a token and hands it to the reader. Returns the token unless the job has ended.
  std::optional<Token> advance(std::span<const float> logits);

  void finish(FinishReason reason, Output last = {});
  void fail(const Error& error);

 private:
  Request request_;
  const Vocabulary& vocabulary_;
  int max_tokens_;
  Sampler sampler_;
  TextStream text_;
  /// Null once the job has ended.
  std::shared_ptr<Generation::State> reader_;
  int generated_ = 0;
  Clock::time_point deadline_ = Clock::time_point::max();
  std::optional<Clock::time_point> started_;
  std::optional<Clock::time_point> first_token_;
};

}  // namespace baton
