#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <variant>

#include "baton/log.h"

namespace baton::log {

using Level = LogLevel;

/// A named value that a program can pick out of a line.
struct Field {
  std::string_view name;
  std::variant<std::string_view, std::int64_t, double> value;
};

/// Lines that were left out, because whoever reads the log had stopped.
std::uint64_t lines_dropped();

/// Writes one line to standard error. Control characters are escaped, so that text from a user,
/// a model or a peer can neither forge a line nor steer the terminal.
void write(Level level, std::string_view message, std::span<const Field> fields = {});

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
