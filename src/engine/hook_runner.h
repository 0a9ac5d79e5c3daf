#pragma once

#include <deque>
#include <span>

#include "baton/observers.h"
#include "grammar/grammar.h"
#include "model/vocabulary.h"

namespace baton {

/// Calls the hooks for one request, and keeps what they have asked for.
class HookRunner {
 public:
  /// The arguments must outlive it.
  HookRunner(const Hooks& hooks, const Vocabulary& vocabulary)
      : hooks_(hooks), vocabulary_(vocabulary) {}

  static bool is_needed(const Hooks& hooks) { return hooks.after_prefill || hooks.before_token; }

  /// Call before each pick, with a moment that lacks its signals. Throws what a hook throws.
  void consult(Moment moment, std::span<const float> logits);
  /// The next token, if a hook has chosen it. `grammar` may be null.
  std::optional<Token> take_injected(Grammar* grammar);
  bool wants_stop() const { return stops_ && injected_.empty(); }

 private:
  const Hooks& hooks_;
  const Vocabulary& vocabulary_;
  std::deque<Token> injected_;
  bool stops_ = false;
};

}  // namespace baton
