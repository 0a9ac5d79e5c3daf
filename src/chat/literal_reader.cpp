#include "chat/literal_reader.h"

#include <fmt/format.h>

#include <charconv>
#include <map>

#include "base/json.h"
#include "base/json_scanner.h"
#include "base/text.h"
#include "baton/error.h"
#include "chat/pattern.h"

namespace baton {
namespace {

/// Writes JSON as it reads. Each method is false if the text does not go on as it must.
class LiteralReader {
 public:
  LiteralReader(std::string_view text, std::string_view quote) : rest_(text), quote_(quote) {}

  Literal read() && {
    try {
      if (value(0) && trim(rest_).empty()) {
        parse_json(json_, "");
        return {std::move(json_)};
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an escape is wrong.
    }
    return {"", is_cut_short_};
  }

 private:
  bool sees(std::string_view mark) {
    while (!rest_.empty() && is_blank(rest_[0])) rest_.remove_prefix(1);
    return rest_.starts_with(mark);
  }

  bool copy(std::string_view mark) {
    if (!sees(mark)) return false;
    json_ += mark;
    rest_.remove_prefix(mark.size());
    return true;
  }

  bool sees_string() { return quote_.empty() ? sees("\"") || sees("'") : sees(quote_); }

  bool value(int depth) {
    if (sees_string()) return quote_.empty() ? escaped_string() : plain_string();
    const bool is_object = copy("{");
    if (!is_object && !copy("[")) return word();
    const std::string_view end = is_object ? "}" : "]";
    if (copy(end)) return true;
    do {
      if (depth == kMaxJsonDepth || (is_object && !(key() && copy(":"))) || !value(depth + 1))
        return false;
    } while (copy(","));
    return copy(end);
  }

  /// The JSON of the number or the constant that `text` starts with, and its length there.
  static std::pair<std::string_view, std::size_t> word_in(std::string_view text) {
    static const std::map<std::string_view, std::string_view> kPython = {
        {"True", "true"}, {"False", "false"}, {"None", "null"}};
    constexpr std::size_t kLongestWord = 1024;
    text = text.substr(0, kLongestWord);
    text = text.substr(0, text.find_first_of(",]}"));
    const std::string_view word = trim(text);
    if (const auto found = kPython.find(word); found != kPython.end())
      return {found->second, text.size()};
    return {!word.starts_with('"') && Json::accept(word) ? word : "", text.size()};
  }

  bool word() {
    const auto [json, length] = word_in(rest_);
    json_ += json;
    rest_.remove_prefix(length);
    return !json.empty();
  }

  /// A key without quotes ends at the first colon that a value follows.
  bool key() {
    if (sees_string()) return value(0);
    for (std::size_t end = 0; !quote_.empty() && (end = rest_.find(':', end)) != std::string::npos;
         ++end) {
      const std::string_view after = trim(rest_.substr(end + 1));
      if (after.starts_with(quote_) || after.starts_with('{') || after.starts_with('[') ||
          !word_in(after).first.empty()) {
        json_ += serialize(rest_.substr(0, end));
        rest_.remove_prefix(end);
        return true;
      }
    }
    return false;
  }

  bool plain_string() {
    rest_.remove_prefix(quote_.size());
    const std::size_t end = rest_.find(quote_);
    is_cut_short_ = end == std::string_view::npos;
    if (is_cut_short_) return false;
    json_ += serialize(rest_.substr(0, end));
    rest_.remove_prefix(end + quote_.size());
    return true;
  }

  bool escaped_string() {
    const char quote = rest_[0];
    json_ += '"';
    for (rest_.remove_prefix(1); !rest_.empty();) {
      const char c = rest_[0];
      rest_.remove_prefix(1);
      if (c == quote) {
        json_ += '"';
        return true;
      }
      if (c == '\\' && !rest_.empty()) {
        escape();
      } else {
        json_ += c == '"' ? std::string("\\\"") : std::string(1, c);
      }
    }
    is_cut_short_ = true;
    return false;
  }

  /// What follows a backslash.
  void escape() {
    const char kind = rest_[0];
    const std::string_view digits = rest_.substr(1, kind == 'x' ? 2 : kind == 'U' ? 8 : 0);
    rest_.remove_prefix(1 + digits.size());
    unsigned code = 0;
    if (std::from_chars(digits.begin(), digits.end(), code, 16).ec != std::errc()) {
      json_ += kind == '\'' ? std::string("'") : std::string{'\\', kind};
    } else if (code < 0x10000) {
      json_ += fmt::format("\\u{:04x}", code);
    } else {
      json_ += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
    }
  }

  std::string_view rest_;
  std::string_view quote_;
  std::string json_;
  bool is_cut_short_ = false;
};

}  // namespace

Literal read_literal(std::string_view text, std::string_view quote) {
  return LiteralReader(text, quote).read();
}

}  // namespace baton
