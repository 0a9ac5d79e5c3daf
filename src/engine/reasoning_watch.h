#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "baton/generation.h"

namespace baton {

/// Counts the tokens of a reply's reasoning, and says how to end it once its budget is spent.
class ReasoningWatch {
 public:
  explicit ReasoningWatch(Reasoning reasoning);

  /// The token that should come next, if the reasoning is being closed.
  std::optional<Token> forced() const;
  /// Takes the output's next token, whichever it is.
  void accept(Token token, std::string_view bytes);
  int tokens() const { return tokens_; }

 private:
  enum class Phase { kBefore, kInside, kAfter };

  Reasoning reasoning_;
  Phase phase_;
  /// The end of the output, as far as a marker or a character may still be unfinished.
  std::string tail_;
  int tokens_ = 0;
  /// How much of the closing has been emitted.
  std::size_t closed_ = 0;
};

}  // namespace baton
