#pragma once

#include <llama-cpp.h>

#include <string>

#include "baton/generation.h"

namespace baton {

/// How far one output has come in a GBNF grammar, on libllama's matcher. Each method throws
/// `kInvalidArgument` once the grammar has become so ambiguous that it would hold up the server.
class Grammar {
 public:
  /// Throws `kInvalidArgument`, with the line, for a bad grammar. `vocabulary` must outlive it.
  Grammar(const llama_vocab& vocabulary, const std::string& text);

  bool allows(Token token);
  /// Removes the candidates that it does not allow.
  void sift(llama_token_data_array& candidates);
  /// The token must be allowed.
  void accept(Token token);

 private:
  /// libllama decodes overlong forms, which the output would show as other characters.
  bool keeps_utf8_valid(Token token) const;

  const llama_vocab* vocabulary_;
  llama_sampler_ptr matcher_;
  std::string unfinished_character_;
};

}  // namespace baton
