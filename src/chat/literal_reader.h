#pragma once

#include <string>
#include <string_view>

namespace baton {

struct Literal {
  /// Empty if the text is no value.
  std::string json;
  /// The text ends inside a string.
  bool is_cut_short = false;
};

/// Reads a value as JSON or Python writes it. If there is a `quote`, strings stand between two of
/// those instead, and keys need none.
Literal read_literal(std::string_view text, std::string_view quote = "");

}  // namespace baton
