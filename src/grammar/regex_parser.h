#pragma once

#include <string_view>
#include <vector>

#include "grammar/char_set.h"
#include "grammar/compose.h"

namespace baton::schema {

/// Validators disagree on what `\w`, `\d`, `\s` and `.` match outside ASCII.
struct CharClass {
  /// What it matches in ECMAScript, Python and Rust alike.
  CharSet surely;
  /// At least what it matches in any of them.
  CharSet maybe;
};

struct Regex {
  enum class Kind { kClass, kSequence, kChoice, kRepeat, kStart, kEnd, kAhead, kNotAhead };

  Kind kind = Kind::kSequence;
  std::vector<Regex> parts;
  CharClass characters;
  Count count;
};

/// Throws `Infeasible` for what is malformed, is not regular, or differs between dialects.
Regex parse_regex(std::string_view pattern);

}  // namespace baton::schema
