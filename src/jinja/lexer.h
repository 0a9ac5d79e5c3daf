#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace baton::jinja {

struct Lexeme {
  enum class Kind {
    kText,       ///< Outside any tag, with whitespace control done.
    kOpenPrint,  ///< `{{`
    kOpenBlock,  ///< `{%`
    kClose,      ///< `}}` or `%}`
    kWord,       ///< A name or a keyword.
    kSign,       ///< An operator or a bracket.
    kString,     ///< With its escapes decoded.
    kInteger,
    kFloat,
    kEnd,
  };

  Kind kind = Kind::kEnd;
  std::string text;
  int line = 0;
};

/// With `trim_blocks` and `lstrip_blocks`. The last lexeme is `kEnd`. Keeps `line` up to date, for
/// the caller to report if this throws.
std::vector<Lexeme> split_source(std::string_view source, int& line);

}  // namespace baton::jinja
