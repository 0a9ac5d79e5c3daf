#include "chat/pattern.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/json_scanner.h"

namespace baton {
namespace {

// Limits on the text that a parser holds back, and reads again with each token.
constexpr std::size_t kMostBlanks = 256;
constexpr std::size_t kLongestCapture = 256;
constexpr std::size_t kLongestHeldJson = std::size_t{64} << 10;

char take_pattern_character(std::string_view& pattern) {
  const char first = pattern[0];
  pattern.remove_prefix(1);
  return first;
}

/// Removes the rest of an optional part.
void skip_optional(std::string_view& pattern) {
  for (char c = 0; (c = take_pattern_character(pattern)) != ')';) {
    if (c == '\\') pattern.remove_prefix(1);
  }
}

class PatternMatcher {
 public:
  PatternMatcher(std::string_view text, bool is_whole) : text_(text), is_whole_(is_whole) {}

  PatternMatch run(std::string_view pattern, PatternMatch match) const {
    match.fit = Fit::kYes;
    while (!pattern.empty() && match.fit == Fit::kYes) {
      if (pattern[0] == '$') {
        const std::string_view placeholder = take_placeholder(pattern);
        placeholder == "$json" ? capture_json(match) : capture(placeholder, pattern, match);
        continue;
      }
      const char wanted = take_pattern_character(pattern);
      if (wanted == '(') {
        if (const PatternMatch with = run(pattern, match); with.fit != Fit::kNo) return with;
        skip_optional(pattern);
      } else if (wanted == '~') {
        advance(match, kMostBlanks, is_blank);
      } else if (wanted != ')') {
        expect(wanted == '\\' ? take_pattern_character(pattern) : wanted, match);
      }
    }
    return match;
  }

 private:
  Fit at_end() const { return is_whole_ ? Fit::kNo : Fit::kMaybe; }

  void expect(char wanted, PatternMatch& match) const {
    if (match.length == text_.size()) {
      match.fit = at_end();
    } else if (text_[match.length] == wanted) {
      ++match.length;
    } else {
      match.fit = Fit::kNo;
    }
  }

  template <typename Test>
  std::string_view advance(PatternMatch& match, std::size_t most, const Test& belongs) const {
    const std::string_view rest = text_.substr(match.length, most);
    const std::string_view taken(rest.begin(), std::ranges::find_if_not(rest, belongs));
    match.length += taken.size();
    if (match.length == text_.size() && taken.size() < most && !is_whole_) match.fit = Fit::kMaybe;
    return taken;
  }

  void capture(std::string_view placeholder, std::string_view after, PatternMatch& match) const {
    const std::string next = literal_start(after.substr(after.starts_with('~') ? 1 : 0));
    const std::string stops =
        placeholder == "$key" ? key_stops(after) : " \n\t\r\"<>[]{}" + next.substr(0, 1);
    // That would be a closing tag.
    if (match.length > 0 && text_.substr(match.length - 1).starts_with("</")) {
      match.fit = Fit::kNo;
      return;
    }
    const std::string_view word =
        advance(match, kLongestCapture, [&](char c) { return stops.find(c) == std::string::npos; });
    if (match.fit == Fit::kYes && (word.empty() || word.size() == kLongestCapture))
      match.fit = Fit::kNo;
    if (placeholder == "$name") match.name = word;
    if (placeholder == "$key") match.key = word;
    if (placeholder == "$type") match.type = word;
  }

  void capture_json(PatternMatch& match) const {
    const std::string_view rest = text_.substr(match.length, kLongestHeldJson);
    if (!rest.empty() && rest[0] != '{') {
      match.fit = Fit::kNo;
      return;
    }
    JsonScanner scanner;
    match.json = rest.substr(0, scanner.scan(rest));
    match.length += match.json.size();
    if (!scanner.is_done()) match.fit = rest.size() == kLongestHeldJson ? Fit::kNo : at_end();
  }

  std::string_view text_;
  bool is_whole_;
};

}  // namespace

PatternMatch match_pattern(std::string_view pattern, std::string_view text, bool is_whole) {
  return PatternMatcher(text, is_whole).run(pattern, {});
}

std::string_view take_placeholder(std::string_view& pattern) {
  const std::string_view placeholder =
      pattern.substr(0, pattern.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 1));
  pattern.remove_prefix(placeholder.size());
  return placeholder;
}

std::string take_literal(std::string_view& pattern) {
  std::string text;
  while (!pattern.empty() && std::string_view("~()$").find(pattern[0]) == std::string_view::npos) {
    if (pattern[0] == '\\') pattern.remove_prefix(1);
    text += take_pattern_character(pattern);
  }
  return text;
}

std::string literal_pattern(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    if (std::string_view("~()$\\").find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

std::string key_stops(std::string_view after) {
  const std::string next = literal_start(after).substr(0, 1);
  // A key with no quote or bracket to close it must be a plain word.
  const bool is_closed = !next.empty() && next != "=" && next != ":";
  return "\n" + next + (is_closed ? "" : " \t\r,'\"()[]{}<>");
}

std::string regex_literal(std::string_view text) {
  std::string regex;
  for (const unsigned char c : text) {
    const bool is_plain = c >= 0x80 || std::isalnum(c) != 0;
    regex += is_plain ? std::string(1, static_cast<char>(c)) : fmt::format("\\x{:02X}", c);
  }
  return regex;
}

std::string pattern_regex(std::string_view pattern) {
  std::string regex;
  while (regex += regex_literal(take_literal(pattern)), !pattern.empty()) {
    if (pattern[0] == '$') {
      const bool is_key = take_placeholder(pattern) == "$key";
      regex += is_key ? "[^" + regex_literal(key_stops(pattern)) + "]+" : R"([\w.-]+)";
    } else {
      const char mark = take_pattern_character(pattern);
      regex += mark == '~' ? R"([ \t\r\n]*)" : mark == '(' ? "(" : ")?";
    }
  }
  return regex;
}

std::string spell_pattern(std::string_view pattern, std::string_view name) {
  std::string text;
  while (text += take_literal(pattern), !pattern.empty()) {
    if (pattern[0] == '$') {
      text += take_placeholder(pattern) == "$name" ? name : "0";
    } else if (take_pattern_character(pattern) == '(') {
      skip_optional(pattern);
    }
  }
  return text;
}

}  // namespace baton
