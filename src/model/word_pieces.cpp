#include "model/word_pieces.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace baton {
namespace {

/// A longer word is unknown.
constexpr std::size_t kMostCharsInWord = 100;

bool is_between(utf8proc_int32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(c);
  return category >= first && category <= last;
}

bool is_word_gap(utf8proc_int32_t c) {
  return c == '\t' || c == '\n' || c == '\r' ||
         is_between(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_dropped(utf8proc_int32_t c) {
  return c == 0xFFFD || is_between(c, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

/// Punctuation, and the ideographs.
bool is_word_by_itself(utf8proc_int32_t c) {
  constexpr auto kIdeographs = std::to_array<std::pair<int, int>>({{0x3400, 0x4DBF},
                                                                   {0x4E00, 0x9FFF},
                                                                   {0xF900, 0xFAFF},
                                                                   {0x20000, 0x2A6DF},
                                                                   {0x2A700, 0x2B81F},
                                                                   {0x2B920, 0x2CEAF},
                                                                   {0x2F800, 0x2FA1F}});
  if (c < 0x80) return std::ispunct(c) != 0;
  return is_between(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) ||
         std::ranges::any_of(kIdeographs,
                             [&](auto range) { return c >= range.first && c <= range.second; });
}

}  // namespace

WordPieces::WordPieces(const ModelFile& model, const llama_vocab& vocabulary)
    : vocabulary_(vocabulary),
      lowers_case_(model.flag(kLowerCaseKey).value_or(true)),
      strips_accents_(model.flag(kStripAccentsKey).value_or(lowers_case_)) {
  for (Token token = 0; token < llama_vocab_n_tokens(&vocabulary); ++token) {
    const std::string_view text = llama_vocab_get_text(&vocabulary, token);
    const int attributes = llama_vocab_get_attr(&vocabulary, token);
    if ((attributes & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN)) != 0 && !text.empty())
      specials_.emplace_back(text, token);
    pieces_.emplace(text, token);
    longest_piece_ = std::max(longest_piece_, text.size());
  }
  if (!pieces_.contains("[UNK]") || llama_vocab_bos(&vocabulary) == LLAMA_TOKEN_NULL ||
      llama_vocab_sep(&vocabulary) == LLAMA_TOKEN_NULL) {
    model.reject("its tokenizer lacks one of [UNK], [CLS] and [SEP]");
  }
}

std::vector<Token> WordPieces::tokenize(std::string_view text, TokenizeOptions options) const {
  std::vector<Token> tokens;
  if (options.add_special) tokens.push_back(llama_vocab_bos(&vocabulary_));
  std::size_t done = 0;
  for (std::size_t at = 0; options.parse_special && at < text.size();) {
    const auto special = std::ranges::find_if(
        specials_, [&](const auto& one) { return text.substr(at).starts_with(one.first); });
    if (special == specials_.end()) {
      ++at;
      continue;
    }
    add_text(text.substr(done, at - done), tokens);
    tokens.push_back(special->second);
    done = at += special->first.size();
  }
  add_text(text.substr(done), tokens);
  if (options.add_special) tokens.push_back(llama_vocab_sep(&vocabulary_));
  return tokens;
}

void WordPieces::add_text(std::string_view text, std::vector<Token>& tokens) const {
  std::u32string word;
  while (!text.empty()) {
    utf8proc_int32_t c = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &c);
    text.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
    if (is_word_gap(c)) add_word(word, tokens);
    if (length < 1 || is_word_gap(c) || is_dropped(c)) continue;

    std::array<utf8proc_int32_t, 8> parts = {c};
    const utf8proc_ssize_t count =
        strips_accents_
            ? utf8proc_decompose_char(c, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr)
            : 1;
    for (const utf8proc_int32_t part : std::span(parts).first(count)) {
      if (strips_accents_ && utf8proc_category(part) == UTF8PROC_CATEGORY_MN) continue;
      const bool stands_alone = is_word_by_itself(part);
      if (stands_alone) add_word(word, tokens);
      word.push_back(lowers_case_ ? utf8proc_tolower(part) : part);
      if (stands_alone) add_word(word, tokens);
    }
  }
  add_word(word, tokens);
}

/// Takes the longest piece again and again, and empties `word`.
void WordPieces::add_word(std::u32string& word, std::vector<Token>& tokens) const {
  if (word.empty()) return;
  std::string spelled(kWordStart);
  for (const char32_t c : word) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    const utf8proc_ssize_t length =
        utf8proc_encode_char(static_cast<utf8proc_int32_t>(c), bytes.data());
    spelled.append(bytes.begin(), bytes.begin() + length);
  }
  const std::size_t before = tokens.size();
  std::string_view rest = spelled;
  while (!rest.empty() && word.size() <= kMostCharsInWord) {
    const std::size_t mark = tokens.size() == before ? kWordStart.size() : 0;
    std::size_t length = std::min(rest.size(), longest_piece_);
    while (length > mark && !pieces_.contains(rest.substr(0, length))) --length;
    if (length <= mark) break;
    tokens.push_back(pieces_.at(rest.substr(0, length)));
    rest.remove_prefix(length);
  }
  if (!rest.empty()) {
    tokens.resize(before);
    tokens.push_back(pieces_.at("[UNK]"));
  }
  word.clear();
}

}  // namespace baton
