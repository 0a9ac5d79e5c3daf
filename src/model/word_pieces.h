#pragma once

#include <llama.h>

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "baton/engine.h"
#include "model/model_file.h"

namespace baton {

/// What starts a word's first piece in a GGUF vocabulary. Later pieces have no mark.
inline constexpr std::string_view kWordStart = "\u2581";
inline constexpr const char* kLowerCaseKey = "tokenizer.ggml.normalizer.lowercase";
inline constexpr const char* kStripAccentsKey = "tokenizer.ggml.normalizer.strip_accents";

/// BERT's tokenizer, as Hugging Face's libraries have it. libllama's keeps only the first part of
/// a character that it decomposes, which ruins Hangul, and it always lowers the case.
class WordPieces {
 public:
  /// `vocabulary` must outlive it.
  WordPieces(const ModelFile& model, const llama_vocab& vocabulary);

  /// `text` is valid UTF-8. For any thread.
  std::vector<Token> tokenize(std::string_view text, TokenizeOptions options) const;

 private:
  void add_text(std::string_view text, std::vector<Token>& tokens) const;
  void add_word(std::u32string& word, std::vector<Token>& tokens) const;

  const llama_vocab& vocabulary_;
  bool lowers_case_;
  bool strips_accents_;
  std::unordered_map<std::string_view, Token> pieces_;
  std::vector<std::pair<std::string_view, Token>> specials_;
  std::size_t longest_piece_ = 0;
};

}  // namespace baton
