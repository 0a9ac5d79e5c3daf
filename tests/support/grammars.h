#pragma once

#include <string_view>

#include "grammar/grammar.h"
#include "model/vocabulary.h"
#include "support/testing.h"

namespace baton {

inline const Vocabulary& zoo_vocabulary() {
  static const Vocabulary vocabulary{ModelFile(zoo_model("llama"))};
  return vocabulary;
}

inline Grammar zoo_grammar(std::string_view text) {
  static const TokenTrie trie(*zoo_vocabulary().get());
  return {trie, text};
}

inline constexpr Token kZooEnd = 4;
inline Token byte_token(char byte) { return 5 + static_cast<unsigned char>(byte); }

/// How many of the text's bytes the grammar takes, and one more if it may end after them all.
inline std::size_t bytes_accepted(std::string_view grammar, std::string_view text) {
  Grammar matcher = zoo_grammar(grammar);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!matcher.allows(byte_token(text[i]))) return i;
    matcher.accept(byte_token(text[i]));
  }
  return text.size() + (matcher.allows(kZooEnd) ? 1 : 0);
}

inline bool grammar_accepts(std::string_view grammar, std::string_view text) {
  return bytes_accepted(grammar, text) > text.size();
}

}  // namespace baton
