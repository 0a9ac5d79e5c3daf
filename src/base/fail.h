#pragma once

#include <fmt/format.h>

#include <exception>
#include <string_view>
#include <type_traits>
#include <utility>

#include "baton/error.h"

namespace baton {

/// Throws an `Error` with a formatted message.
template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// Throws `kInvalidArgument`, naming `what`, for a value outside [low, high] or NaN.
template <typename Number>
void check_range(std::string_view what, Number value, std::type_identity_t<Number> low,
                 std::type_identity_t<Number> high) {
  if (value >= low && value <= high) return;
  fail(ErrorKind::kInvalidArgument, "{} must be between {} and {}, not {}", what, low, high, value);
}

/// In the words that agents look for.
[[noreturn]] inline void reject_long_prompt(std::size_t tokens, int most) {
  fail(ErrorKind::kContextLength, "prompt is too long: {} tokens > {} maximum", tokens, most);
}

/// The exception itself if it is an `Error`, else an internal one with its message.
inline Error to_error(const std::exception& exception) {
  const auto* error = dynamic_cast<const Error*>(&exception);
  return error != nullptr ? *error : Error(ErrorKind::kInternal, exception.what());
}

}  // namespace baton
