#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

namespace baton {

struct FreeMemory {
  /// What could be taken now without swapping, within the limits of every enclosing cgroup.
  std::uint64_t bytes = 0;
  /// Equal for processes that draw on the same memory.
  std::string ram_id;
  /// All that the machine has.
  std::uint64_t total_bytes = 0;
};

/// `root` holds the system's `proc` and `sys`.
FreeMemory free_memory(const std::filesystem::path& root = "/");

/// A Mac's memory in bytes, by the headings of Activity Monitor.
struct MacMemory {
  std::uint64_t total = 0;
  std::uint64_t apps = 0;
  std::uint64_t wired = 0;
  std::uint64_t compressed = 0;

  /// The rest is cached files, which make way. macOS keeps next to nothing unused.
  std::uint64_t available() const { return total - std::min(total, apps + wired + compressed); }
};

/// Asks for huge pages under memory that is read over and over. The system may decline.
void prefer_huge_pages(void* memory, std::size_t bytes);

/// Gives back the pages that lie wholly within memory whose contents are not needed any more.
void release_pages(void* memory, std::size_t bytes);

/// Addresses that read as zeros, and take memory only where they are written to.
std::shared_ptr<void> map_zeros(std::size_t bytes, bool is_writable);

/// Makes the allocator give large blocks back as they are freed. By default each thread that has
/// handled a piece of a layer or a step keeps several megabytes. It affects the whole process.
void keep_heap_small();

/// Hands freed memory back to the system, which the allocator would else keep.
void return_freed_memory();

}  // namespace baton
