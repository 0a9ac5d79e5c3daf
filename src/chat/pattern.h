#pragma once

#include <string>
#include <string_view>

namespace baton {

// A pattern describes the markers of a reply, for both the parser and the grammar. It is literal
// text, except for:
//
//   ~         any white space, or none
//   (...)     an optional part, with no other inside it
//   $name     a tool's name
//   $key      a parameter's name
//   $type     a word that tells whether the parameter is a string
//   $id       a word that is ignored
//   $json     the call's arguments, where they come before its name
//   \x        the character x, whatever it is

enum class Fit { kNo, kMaybe, kYes };

struct PatternMatch {
  Fit fit = Fit::kNo;
  /// How much of the text fits, even if the rest does not.
  std::size_t length = 0;
  std::string_view name;
  std::string_view key;
  std::string_view type;
  std::string_view json;
};

/// Matches the start of `text`. It is `kMaybe` while more text could change the result, which none
/// can once the text `is_whole`.
PatternMatch match_pattern(std::string_view pattern, std::string_view text, bool is_whole);

/// Removes the placeholder that `pattern` starts with, and returns it.
std::string_view take_placeholder(std::string_view& pattern);

/// Removes the text before the first thing that is not literal, and returns it.
std::string take_literal(std::string_view& pattern);
inline std::string literal_start(std::string_view pattern) { return take_literal(pattern); }

/// The pattern for just this text.
std::string literal_pattern(std::string_view text);

/// The characters that end a `$key` before this pattern.
std::string key_stops(std::string_view after);

/// A regular expression for the texts that fit.
std::string pattern_regex(std::string_view pattern);
/// The characters of the text, as a regular expression or its class would have them.
std::string regex_literal(std::string_view text);

/// The shortest text that fits.
std::string spell_pattern(std::string_view pattern, std::string_view name = "");

inline bool is_blank(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

}  // namespace baton
