#pragma once

#include <bitset>
#include <functional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "chat/images.h"
#include "jinja/marked_text.h"
#include "model/vocabulary.h"

namespace baton {

/// Tokenizes prompts so that only a template's own text can become a special token. Any thread may
/// use it.
class PromptTokenizer {
 public:
  /// `vocabulary` must outlive it.
  explicit PromptTokenizer(const Vocabulary& vocabulary);

  /// With one start token, if the model wants one, whether or not the template wrote it. Throws
  /// `kContextLength` as soon as images take it past `most` tokens.
  std::vector<Token> tokenize(const MarkedText& prompt, const ImageTokens& images, int most) const;

  /// The tokens that have no text in an output, by their names.
  const std::unordered_map<std::string_view, Token>& specials() const { return specials_; }

 private:
  /// The longest special token that starts the text, or null.
  const std::pair<const std::string_view, Token>* special_at(std::string_view text) const;

  void add_plain(std::string_view text, const ImageTokens& images, int most,
                 std::vector<Token>& tokens) const;

  const Vocabulary& vocabulary_;
  std::unordered_map<std::string_view, Token> specials_;
  std::set<std::size_t, std::greater<>> lengths_;
  std::bitset<256> first_bytes_;
};

}  // namespace baton
