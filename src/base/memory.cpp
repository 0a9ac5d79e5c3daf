#include "base/memory.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <string_view>

#include "base/fail.h"

#ifdef __APPLE__
#include <mach/mach.h>
#include <sys/sysctl.h>
#else
#include <malloc.h>
#endif

namespace baton {

#ifdef __APPLE__

FreeMemory free_memory(const std::filesystem::path& /*root*/) {
  std::uint64_t total = 0;
  std::size_t size = sizeof total;
  sysctlbyname("hw.memsize", &total, &size, nullptr, 0);
  std::array<char, 64> boot{};
  size = boot.size() - 1;
  sysctlbyname("kern.bootsessionuuid", boot.data(), &size, nullptr, 0);
  static const mach_port_t host = mach_host_self();
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count);
  const auto page = static_cast<std::uint64_t>(vm_kernel_page_size);
  const MacMemory memory{total,
                         page * (pages.internal_page_count -
                                 std::min(pages.internal_page_count, pages.purgeable_count)),
                         page * pages.wire_count, page * pages.compressor_page_count};
  return {memory.available(), boot.data(), total};
}

void prefer_huge_pages(void* /*memory*/, std::size_t /*bytes*/) {}

#else

namespace {

/// The number that follows the word `label` in a file, or else 0.
std::uint64_t number_after(const std::filesystem::path& path, std::string_view label) {
  std::ifstream file(path);
  std::uint64_t value = 0;
  for (std::string word; file >> word;) {
    if (word == label && file >> value) return value;
  }
  return 0;
}

struct CgroupVersion {
  /// What comes before the group's path in /proc/self/cgroup.
  std::string_view controller;
  const char* mount;
  const char* limit_file;
  /// In memory.stat: what the system cannot reclaim without swapping.
  std::string_view used_label;
};

constexpr auto kCgroupVersions = std::to_array<CgroupVersion>({
    {"0::", "sys/fs/cgroup", "memory.max", "anon"},
    {":memory:", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"},
});

/// Relative to the mount. A container may see only the last parts of it, or none.
std::filesystem::path own_cgroup(const std::filesystem::path& root, const CgroupVersion& version) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (const std::size_t at = line.find(version.controller); at != std::string::npos)
      return std::filesystem::path(line.substr(at + version.controller.size())).relative_path();
  }
  return {};
}

}  // namespace

FreeMemory free_memory(const std::filesystem::path& root) {
  std::string boot;
  std::ifstream(root / "proc/sys/kernel/random/boot_id") >> boot;
  FreeMemory free{number_after(root / "proc/meminfo", "MemAvailable:") * 1024, boot};
  for (const CgroupVersion& version : kCgroupVersions) {
    for (auto group = own_cgroup(root, version);; group = group.parent_path()) {
      const std::filesystem::path folder = root / version.mount / group;
      if (std::uint64_t limit = 0; std::ifstream(folder / version.limit_file) >> limit) {
        limit -= std::min(limit, number_after(folder / "memory.stat", version.used_label));
        struct stat status{};
        if (limit < free.bytes && ::stat(folder.c_str(), &status) == 0)
          free = {limit, fmt::format("{}/{}", boot, status.st_ino)};
      }
      if (group.empty()) break;
    }
  }
  free.total_bytes = number_after(root / "proc/meminfo", "MemTotal:") * 1024;
  return free;
}

void prefer_huge_pages(void* memory, std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  // MADV_COLLAPSE, from Linux 6.1. Without it the kernel merges the pages in its own time.
  constexpr int kCollapseNow = 25;
  if (std::align(kHugePage, kHugePage, memory, bytes) == nullptr) return;
  bytes -= bytes % kHugePage;
  if (::madvise(memory, bytes, MADV_HUGEPAGE) == 0) ::madvise(memory, bytes, kCollapseNow);
}

#endif

void release_pages(void* memory, std::size_t bytes) {
#ifdef __APPLE__
  constexpr int kRelease = MADV_FREE;
#else
  constexpr int kRelease = MADV_DONTNEED;
#endif
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  if (std::align(page, page, memory, bytes) != nullptr)
    ::madvise(memory, bytes - (bytes % page), kRelease);
}

std::shared_ptr<void> map_zeros(std::size_t bytes, bool is_writable) {
  void* const memory = ::mmap(nullptr, bytes, PROT_READ | (is_writable ? PROT_WRITE : 0),
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED)
    fail(ErrorKind::kUnavailable, "the system refuses {} bytes of address space", bytes);
  return {memory, [bytes](void* mapped) { ::munmap(mapped, bytes); }};
}

void keep_heap_small() {
#ifdef __GLIBC__
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 2 << 20);
#endif
}

void return_freed_memory() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

}  // namespace baton
