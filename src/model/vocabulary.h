#pragma once

#include <llama-cpp.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "baton/engine.h"
#include "llama/runtime.h"
#include "model/model_file.h"
#include "model/word_pieces.h"

namespace baton {

/// A model's tokenizer. Any thread may use it.
class Vocabulary {
 public:
  explicit Vocabulary(const ModelFile& model);

  const llama_vocab* get() const { return vocab_; }
  int size() const { return llama_vocab_n_tokens(vocab_); }
  /// Throws `kInvalidArgument`, naming `where` it stands, unless the token is in the vocabulary.
  void check(Token token, std::string_view where) const;

  std::vector<Token> tokenize(std::string_view text, TokenizeOptions options) const;
  /// Without the space that some tokenizers put before a text.
  std::vector<Token> tokenize_as_output(std::string_view text, bool parse_special = true) const;
  /// Throws `kContextLength` for a huge text that cannot fit, which would take seconds to tokenize.
  void check_may_fit(std::string_view text, int context_tokens) const;
  /// The token's bytes, which may be part of a character. A special token has none.
  std::string piece(Token token) const { return token_piece(*vocab_, token, false); }
  /// The same, but a special token has its name.
  std::string spelled(Token token) const { return token_piece(*vocab_, token, true); }
  /// The tokens' bytes, with special tokens spelled out.
  std::string detokenize(std::span<const Token> tokens) const;

  /// How it differs from another, in words, unless the two differ only in unused tokens at the end.
  std::optional<std::string> difference_from(const Vocabulary& other) const;

  /// The tokens with which the model ends a generation.
  const std::vector<Token>& end_tokens() const { return end_tokens_; }
  /// The tokens that the model's makers say must never be sampled.
  const std::vector<Token>& suppressed_tokens() const { return suppressed_tokens_; }
  /// The names of the start and end tokens. Empty for one that the model lacks.
  std::string start_name() const { return name_of(llama_vocab_bos(vocab_)); }
  std::string end_name() const { return name_of(llama_vocab_eos(vocab_)); }

 private:
  std::vector<Token> tokenize_here(const std::string& text, TokenizeOptions options) const;
  std::string name_of(Token token) const { return token == LLAMA_TOKEN_NULL ? "" : spelled(token); }

  llama_model_ptr model_;
  const llama_vocab* vocab_ = nullptr;
  std::optional<WordPieces> word_pieces_;
  std::vector<Token> end_tokens_;
  std::vector<Token> suppressed_tokens_;
  /// No token stands for more bytes than this.
  std::size_t longest_piece_ = 1;
};

}  // namespace baton
