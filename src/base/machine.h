#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

namespace baton {

/// The physical cores that this process may use, within its container's quota.
int physical_cores();

/// Printable.
std::string host_name();

/// This program's own file.
std::filesystem::path own_executable();

/// An environment variable, unless it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

/// `$XDG_CACHE_HOME`, else `~/.cache`.
std::filesystem::path user_cache_dir();

/// `chosen`, or Baton's folder in the user's cache if that is empty.
std::filesystem::path cache_dir_or_default(const std::filesystem::path& chosen);

/// The CPU time that this thread has used.
std::chrono::nanoseconds thread_time();

}  // namespace baton
