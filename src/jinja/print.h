#pragma once

#include <optional>
#include <string>

#include "jinja/value.h"

namespace baton::jinja {

/// Python's `str`. An undefined value gives the empty string.
Text to_text(const Value& value);
/// Python's `repr`.
Text to_repr(const Value& value);
std::string float_repr(double number);

/// The arguments of Python's `json.dumps`.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator;
  Text key_separator;
};

Text to_json_text(const Value& value, const JsonStyle& style);

}  // namespace baton::jinja
