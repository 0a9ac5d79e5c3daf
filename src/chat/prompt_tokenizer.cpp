#include "chat/prompt_tokenizer.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/fail.h"

namespace baton {

PromptTokenizer::PromptTokenizer(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const int attributes = llama_vocab_get_attr(vocabulary.get(), token);
    const std::string_view name = llama_vocab_get_text(vocabulary.get(), token);
    if ((attributes & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN)) == 0 || name.empty())
      continue;
    specials_.emplace(name, token);
    lengths_.insert(name.size());
    first_bytes_.set(static_cast<unsigned char>(name[0]));
  }
}

const std::pair<const std::string_view, Token>* PromptTokenizer::special_at(
    std::string_view text) const {
  if (!first_bytes_[static_cast<unsigned char>(text[0])]) return nullptr;
  for (const std::size_t length : lengths_) {
    if (const auto found = specials_.find(text.substr(0, length)); found != specials_.end())
      return &*found;
  }
  return nullptr;
}

void PromptTokenizer::add_plain(std::string_view text, const ImageTokens& images, int most,
                                std::vector<Token>& tokens) const {
  constexpr std::size_t kLongestMarker = 64;
  const auto add_words = [&](std::string_view words) {
    if (!words.empty())
      std::ranges::copy(vocabulary_.tokenize(words, {false, false}), std::back_inserter(tokens));
  };
  for (std::size_t at = 0;
       !images.empty() && (at = text.find(kImageMarkerStart, at)) != std::string_view::npos;) {
    const std::string_view rest = text.substr(at, kLongestMarker);
    const auto image =
        images.find(rest.substr(0, rest.find(kImageMarkerEnd) + kImageMarkerEnd.size()));
    if (image == images.end()) {
      ++at;
      continue;
    }
    add_words(text.substr(0, at));
    std::ranges::copy(image->second, std::back_inserter(tokens));
    if (std::ssize(tokens) > most) reject_long_prompt(tokens.size(), most);
    text.remove_prefix(std::exchange(at, 0) + image->first.size());
  }
  add_words(text);
}

/// libllama too cuts a text at its special tokens, and tokenizes each part by itself.
std::vector<Token> PromptTokenizer::tokenize(const MarkedText& prompt, const ImageTokens& images,
                                             int most) const {
  const std::string_view text = prompt.text;
  const auto is_space = [&](std::size_t at) {
    return std::isspace(static_cast<unsigned char>(text[at])) != 0;
  };
  std::vector<Token> tokens;
  std::size_t done = 0;
  const auto add_text = [&](std::size_t end) {
    if (end > done) add_plain(text.substr(done, end - done), images, most, tokens);
  };
  auto span = prompt.foreign.begin();
  for (std::size_t at = 0; at < text.size();) {
    if (span != prompt.foreign.end() && at >= span->begin) {
      at = std::max(at, span++->end);
      continue;
    }
    const std::size_t own_end = span == prompt.foreign.end() ? text.size() : span->begin;
    const auto* const special = special_at(text.substr(at, own_end - at));
    if (special == nullptr) {
      ++at;
      continue;
    }
    const int attributes = llama_vocab_get_attr(vocabulary_.get(), special->second);
    std::size_t end = at;
    while ((attributes & LLAMA_TOKEN_ATTR_LSTRIP) != 0 && end > done && is_space(end - 1)) --end;
    add_text(end);
    tokens.push_back(special->second);
    at += special->first.size();
    while ((attributes & LLAMA_TOKEN_ATTR_RSTRIP) != 0 && at < text.size() && is_space(at)) ++at;
    done = at;
  }
  add_text(text.size());

  const Token start = llama_vocab_bos(vocabulary_.get());
  if (llama_vocab_get_add_bos(vocabulary_.get()) && start != LLAMA_TOKEN_NULL &&
      (tokens.empty() || tokens[0] != start)) {
    tokens.insert(tokens.begin(), start);
  }
  return tokens;
}

}  // namespace baton
