#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "base/types.h"
#include "baton/generation.h"

namespace baton {

/// A change to the KV cache.
struct CacheOp {
  enum class Kind {
    /// Forgets all of `sequence`.
    kDrop,
    /// Replaces `sequence` with the first `length` tokens of `source`, whose cells it shares. On a
    /// model that cannot truncate, that must be all of them.
    kFork,
    /// The same for all of `source`, whatever its length.
    kCopy,
    /// Keeps the first `length` tokens of `sequence`. On a model that cannot truncate, none.
    kTruncate,
  };

  Kind kind = Kind::kDrop;
  SequenceId sequence{};
  SequenceId source{};
  int length = 0;
};

/// One token's place in a step.
struct Row {
  SequenceId sequence{};
  Position position{};
  /// Whether the last stage gives logits for it.
  bool sampled = false;
};

/// A row in flight whose logits nobody wants, and whose cell will be freed.
struct NeedlessRow {
  /// Steps are numbered from 0.
  std::int64_t step = 0;
  int row = 0;
};

/// How long a step spent at one stage.
struct StageTime {
  std::chrono::nanoseconds waiting{};
  std::chrono::nanoseconds ops{};
  std::chrono::nanoseconds rows{};
};

/// The one message that does work. Every stage applies every step, in order: first the cache
/// operations, then the rows, of which there may be none.
struct Step {
  /// The most bytes of hidden states that are in flight, unless one step has more.
  static constexpr int kCreditBytes = 64 << 20;

  std::vector<CacheOp> ops;
  std::vector<Row> rows;
  /// One for each row. They never leave the head.
  std::vector<Token> tokens;
  /// Between stages, each row's hidden state. After the last, each sampled row's logits.
  std::vector<float> values;
  /// After the last stage of a model that predicts further tokens itself: each sampled row's last
  /// hidden state.
  std::vector<float> states;
  /// The last stage left out rows that were no longer needed, and marked them as not sampled.
  bool is_partial = false;

  /// One for each stage that the step has been through.
  std::vector<StageTime> times;
  /// The sequences that some stage could not drop.
  std::vector<SequenceId> not_dropped;
  /// When it reached the stage where it is now, by that machine's clock.
  Clock::time_point arrived;
  /// Its place among the steps of its epoch, from 0.
  std::int64_t number = 0;
  /// How many of those had come back to the head when it left. No stage will need them again.
  std::int64_t settled = 0;
};

}  // namespace baton
