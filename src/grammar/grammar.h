#pragma once

#include <string_view>
#include <vector>

#include "baton/generation.h"
#include "grammar/recognizer.h"
#include "grammar/token_trie.h"

namespace baton {

/// How far one output has come in a GBNF grammar. The work for each token is bounded: past that,
/// a method throws `kInvalidArgument`.
class Grammar {
 public:
  /// Throws `kInvalidArgument`, with the line, for a bad grammar. `tokens` must outlive it.
  Grammar(const TokenTrie& tokens, std::string_view text);

  bool allows(Token token);
  /// All that it allows, by rising id. That costs a walk through the trie.
  std::vector<Token> allowed();
  /// The token must be allowed.
  void accept(Token token);
  /// Whether all its work so far is no more than one token may take.
  bool has_been_cheap() const { return recognizer_.has_been_cheap(); }

 private:
  Recognizer::State after(Token token);

  const TokenTrie* tokens_;
  Recognizer recognizer_;
  Recognizer::State state_;
};

}  // namespace baton
