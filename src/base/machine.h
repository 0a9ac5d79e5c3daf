#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace baton {

/// The physical cores that this process may use, within its container's quota.
int physical_cores();

/// The memory that could be taken now without swapping, within the container's limit.
std::uint64_t free_memory_bytes();

/// Asks for huge pages under memory that is read over and over. The system may decline.
void prefer_huge_pages(void* memory, std::size_t bytes);

/// Hands freed memory back to the system, which the allocator would else keep.
void return_freed_memory();

/// An environment variable, unless it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

/// `$XDG_CACHE_HOME`, else `~/.cache`.
std::filesystem::path user_cache_dir();

/// `chosen`, or Baton's folder in the user's cache if that is empty.
std::filesystem::path cache_dir_or_default(const std::filesystem::path& chosen);

}  // namespace baton
