#pragma once

#include <optional>
#include <string_view>

#include "jinja/value.h"

namespace baton::jinja {

/// Python's `pattern % values`.
Text format_percent(const Text& pattern, const Value& values);
/// Python's `pattern.format(...)`.
Text format_braces(const Text& pattern, const Arguments& arguments);

/// Python's `int(text, base)` and `float(text)`, for text without spaces around it. A base of 0 is
/// taken from the prefix.
std::optional<Int> read_integer(std::string_view text, int base);
std::optional<double> read_real(std::string_view text);
/// Towards zero. Throws for a float that is too large or not a number.
Int truncate_number(const Value& number);

}  // namespace baton::jinja
