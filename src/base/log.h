#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

namespace baton::log {

enum class Level { kDebug, kInfo, kWarning, kError };

void set_level(Level level);

/// Writes one line to standard error. Control characters are escaped, so that text from a user,
/// a model or a peer can neither forge a line nor steer the terminal.
void write(Level level, std::string_view message);

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace baton::log
