#pragma once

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
  };

  Kind kind = Kind::kDrop;
  SequenceId sequence{};
};

/// One token's place in a step.
struct Row {
  SequenceId sequence{};
  Position position{};
  /// Whether the last stage gives logits for it.
  bool sampled = false;
};

/// The one message that does work. Every stage applies every step, in order: first the cache
/// operations, then the rows, of which there may be none.
struct Step {
  std::vector<CacheOp> ops;
  std::vector<Row> rows;
  /// One for each row. They never leave the head.
  std::vector<Token> tokens;
  /// Between stages, each row's hidden state. After the last, each sampled row's logits.
  std::vector<float> values;
};

}  // namespace baton
