#include "jinja/lexer.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>

#include "base/text.h"
#include "jinja/characters.h"
#include "jinja/format.h"

namespace baton::jinja {
namespace {

std::string normalize_source(std::string_view source) {
  if (source.starts_with("\xef\xbb\xbf")) source.remove_prefix(3);
  std::string text;
  for (std::size_t i = 0; i < source.size(); ++i)
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  std::size_t end = text.size();
  for (std::size_t at = end; at > 0 && is_space(previous_char(text, at));) end = at;
  return text.substr(0, end);
}

class SourceSplitter {
 public:
  SourceSplitter(std::string_view source, int& line) : source_(source), line_(line) {}

  std::vector<Lexeme> run() {
    while (at_ < source_.size()) {
      std::size_t tag = source_.find('{', at_);
      while (tag != kAbsent && !one_of(tag + 1, "{%#")) tag = source_.find('{', tag + 1);
      read_text(std::min(tag, source_.size()));
      if (tag != kAbsent) read_tag();
    }
    emit(Kind::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  using Kind = Lexeme::Kind;
  static constexpr std::size_t kAbsent = std::string_view::npos;

  bool one_of(std::size_t at, std::string_view choices) const {
    return at < source_.size() && choices.find(source_[at]) != kAbsent;
  }

  bool has(std::size_t at, std::string_view text) const {
    return at <= source_.size() && source_.substr(at).starts_with(text);
  }

  std::size_t after_space(std::size_t from) const {
    for (std::size_t at = from; at < source_.size() && is_space(next_char(source_, at));) from = at;
    return from;
  }

  std::size_t after_opener(std::size_t tag) const { return tag + (one_of(tag + 2, "-+") ? 3 : 2); }

  /// If the tag ends at `at`, the place after it and after the whitespace that it takes.
  std::optional<std::size_t> after_closer(std::size_t at, std::string_view closer) const {
    const bool block = closer != "}}";
    if (has(at, "-") && has(at + 1, closer)) return after_space(at + 3);
    if (block && has(at, "+") && has(at + 1, closer)) return at + 3;
    if (has(at, closer)) return at + (block && has(at + 2, "\n") ? 3 : 2);
    return std::nullopt;
  }

  /// The same, for a tag that holds only `word`.
  std::optional<std::size_t> after_bare_tag(std::size_t tag, std::string_view word) const {
    const std::size_t at = after_space(after_opener(tag));
    return has(at, word) ? after_closer(after_space(at + word.size()), "%}") : std::nullopt;
  }

  void move_to(std::size_t end) {
    line_ += static_cast<int>(std::ranges::count(source_.substr(at_, end - at_), '\n'));
    at_ = end;
  }

  void emit(Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  void take(Kind kind, std::size_t end) {
    emit(kind, source_.substr(at_, end - at_));
    move_to(end);
  }

  /// Up to the tag that starts at `tag`, or to the end.
  void read_text(std::size_t tag) {
    std::string_view text = source_.substr(at_, tag - at_);
    if (has(tag + 2, "-")) {
      text = without_trailing_space(text);
    } else if (one_of(tag + 1, "%#") && !has(tag + 2, "+")) {
      const std::size_t last_line = text.rfind('\n') + 1;
      const bool whole_line = last_line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (whole_line && without_trailing_space(text.substr(last_line)).empty())
        text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(Kind::kText, text);
    move_to(tag);
  }

  void read_tag() {
    if (has(at_, "{#")) {
      read_comment();
    } else if (has(at_, "{{")) {
      read_code(Kind::kOpenPrint, "}}");
    } else if (const auto body = after_bare_tag(at_, "raw")) {
      read_raw(*body);
    } else {
      read_code(Kind::kOpenBlock, "%}");
    }
  }

  void read_comment() {
    for (std::size_t at = after_opener(at_); at < source_.size(); ++at) {
      if (const auto end = after_closer(at, "#}")) {
        move_to(*end);
        return;
      }
    }
    reject("a comment is not closed");
  }

  void read_raw(std::size_t body) {
    // Unlike other tags, this one leaves the newline after it.
    move_to(has(body - 3, "%}\n") && !has(body - 4, "-") ? body - 1 : body);
    for (auto tag = source_.find("{%", at_); tag != kAbsent; tag = source_.find("{%", tag + 1)) {
      if (const auto end = after_bare_tag(tag, "endraw")) {
        read_text(tag);
        move_to(*end);
        return;
      }
    }
    reject("'raw' lacks its 'endraw'");
  }

  void read_code(Kind opener, std::string_view closer) {
    take(opener, after_opener(at_));
    int brackets = 0;
    for (move_to(after_space(at_)); at_ < source_.size(); move_to(after_space(at_))) {
      if (const auto end = brackets <= 0 ? after_closer(at_, closer) : std::nullopt) {
        emit(Kind::kClose, closer);
        move_to(*end);
        return;
      }
      brackets += one_of(at_, "([{") ? 1 : one_of(at_, ")]}") ? -1 : 0;
      if (one_of(at_, "'\"")) {
        read_string();
      } else if (is_digit(static_cast<unsigned char>(source_[at_]))) {
        read_number();
      } else if (const std::size_t end = after_word(at_); end > at_) {
        take(Kind::kWord, end);
      } else {
        read_sign();
      }
    }
  }

  std::size_t after_word(std::size_t end) const {
    for (std::size_t at = end; at < source_.size(); end = at) {
      const char32_t c = next_char(source_, at);
      if (!is_letter(c) && !is_digit(c) && c != '_') break;
    }
    return end;
  }

  void read_sign() {
    constexpr std::array kPairs{"//", "**", "==", "!=", "<=", ">="};
    const bool pair = std::ranges::any_of(kPairs, [&](const char* it) { return has(at_, it); });
    if (!pair && !one_of(at_, "+-*/%~[](){}<>=.:|,")) {
      std::size_t end = at_;
      reject("unexpected character '{}'", printable(encode_char(next_char(source_, end))));
    }
    take(Kind::kSign, at_ + (pair ? 2 : 1));
  }

  void read_number() {
    constexpr std::string_view kDigits = "0123456789";
    if (has(at_, "0") && one_of(at_ + 1, "xXoObB")) {
      take(Kind::kInteger, after_word(at_));
      return;
    }
    const auto after_digits = [&](std::size_t at) {
      while (one_of(at, kDigits) || (has(at, "_") && one_of(at + 1, kDigits))) ++at;
      return at;
    };
    const std::size_t whole = after_digits(at_);
    std::size_t end = whole;
    // In `a.0.1` the numbers are indices.
    if (source_[at_ - 1] != '.') {
      if (has(end, ".") && one_of(end + 1, kDigits)) end = after_digits(end + 1);
      const std::size_t exponent = end + (one_of(end + 1, "+-") ? 2 : 1);
      if (one_of(end, "eE") && one_of(exponent, kDigits)) end = after_digits(exponent);
    }
    take(end == whole ? Kind::kInteger : Kind::kFloat, end);
  }

  void read_string() {
    std::string text;
    std::size_t at = at_ + 1;
    while (at < source_.size() && source_[at] != source_[at_]) {
      const char c = source_[at++];
      text += c == '\\' && at < source_.size() ? read_escape(at) : std::string{c};
    }
    if (at >= source_.size()) reject("a string is not closed");
    emit(Kind::kString, text);
    move_to(at + 1);
  }

  /// What follows a backslash.
  std::string read_escape(std::size_t& at) const {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    const char c = source_[at++];
    if (const std::size_t i = kLetters.find(c); i != kAbsent) return {kMeanings[i]};
    if (c == '\n') return "";
    if (c >= '0' && c <= '7') {
      char32_t code = c - '0';
      for (int i = 0; i < 2 && one_of(at, "01234567"); ++i) code = code * 8 + (source_[at++] - '0');
      return encode_char(code);
    }
    const std::size_t length = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    if (length == 0) return {'\\', c};
    const std::string_view digits = source_.substr(at, length);
    if (digits.size() < length || digits.find_first_not_of("0123456789abcdefABCDEF") != kAbsent)
      reject("\\{} needs {} hexadecimal digits", c, length);
    at += length;
    return encode_char(static_cast<char32_t>(read_integer(digits, 16).value_or(0)));
  }

  std::string_view source_;
  std::size_t at_ = 0;
  int& line_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> split_source(std::string_view source, int& line) {
  const std::string text = normalize_source(source);
  return SourceSplitter(text, line).run();
}

}  // namespace baton::jinja
