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
//   $quoted   "true" if the parameter is a string, else "false"
//   $id       a word that is ignored
//   $json     the call's arguments, where they come before its name

enum class Fit { kNo, kMaybe, kYes };

struct PatternMatch {
  Fit fit = Fit::kNo;
  /// How much of the text fits, even if the rest does not.
  std::size_t length = 0;
  std::string_view name;
  std::string_view key;
  std::string_view quoted;
  std::string_view json;
};

/// Matches the start of `text`. It is `kMaybe` while more text could change the result, which none
/// can once the text `is_whole`.
PatternMatch match_pattern(std::string_view pattern, std::string_view text, bool is_whole);

/// Removes the placeholder that `pattern` starts with, and returns it.
std::string_view take_placeholder(std::string_view& pattern);

/// The text before the first thing that is not literal.
std::string_view literal_start(std::string_view pattern);

/// The shortest text that fits.
std::string spell_pattern(std::string_view pattern, std::string_view name = "");

inline bool is_blank(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

}  // namespace baton
