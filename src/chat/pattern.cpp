#include "chat/pattern.h"

#include <algorithm>

#include "base/json_scanner.h"

namespace baton {
namespace {

// Limits on the text that a parser holds back, and reads again with each token.
constexpr std::size_t kMostBlanks = 256;
constexpr std::size_t kLongestCapture = 256;
constexpr std::size_t kLongestHeldJson = std::size_t{64} << 10;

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
      const char wanted = pattern[0];
      pattern.remove_prefix(1);
      if (wanted == '(') {
        if (const PatternMatch with = run(pattern, match); with.fit != Fit::kNo) return with;
        pattern.remove_prefix(pattern.find(')'));
      } else if (wanted == '~') {
        advance(match, kMostBlanks, is_blank);
      } else if (wanted != ')') {
        expect(wanted, match);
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
    const std::string_view ends = placeholder == "$key" ? "\n" : " \n\t\r\"<>[]{}";
    const std::string_view next = literal_start(after);
    const std::string_view word = advance(match, kLongestCapture, [&](char c) {
      return ends.find(c) == std::string_view::npos && !next.starts_with(c);
    });
    if (match.fit == Fit::kYes && (word.empty() || word.size() == kLongestCapture))
      match.fit = Fit::kNo;
    if (placeholder == "$name") match.name = word;
    if (placeholder == "$key") match.key = word;
    if (placeholder == "$quoted") match.quoted = word;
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

std::string_view literal_start(std::string_view pattern) {
  return pattern.substr(0, pattern.find_first_of("~()$"));
}

std::string spell_pattern(std::string_view pattern, std::string_view name) {
  std::string text;
  while (!pattern.empty()) {
    if (pattern[0] == '$') {
      text += take_placeholder(pattern) == "$name" ? name : "0";
    } else if (pattern[0] == '(') {
      pattern.remove_prefix(pattern.find(')') + 1);
    } else {
      if (pattern[0] != '~') text += pattern[0];
      pattern.remove_prefix(1);
    }
  }
  return text;
}

}  // namespace baton
