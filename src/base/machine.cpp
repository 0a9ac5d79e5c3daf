#include "base/machine.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <set>
#include <string_view>
#include <thread>

#include "base/fail.h"
#include "base/types.h"

#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#endif

namespace baton {

#ifdef __APPLE__

int physical_cores() {
  int cores = 0;
  std::size_t size = sizeof cores;
  // Performance cores only: a thread on an efficiency core holds the others back.
  if (sysctlbyname("hw.perflevel0.physicalcpu", &cores, &size, nullptr, 0) != 0) {
    sysctlbyname("hw.physicalcpu", &cores, &size, nullptr, 0);
  }
  return std::max(cores, 1);
}

std::uint64_t free_memory_bytes() {
  std::uint64_t total = 0;
  std::size_t size = sizeof total;
  sysctlbyname("hw.memsize", &total, &size, nullptr, 0);
  // macOS keeps its memory full of caches, so the free count says little.
  return total / 3 * 2;
}

void prefer_huge_pages(void* /*memory*/, std::size_t /*bytes*/) {}

#else

namespace {

/// The number that follows the word `label` in a file.
std::optional<std::uint64_t> number_after(const char* path, std::string_view label) {
  std::ifstream file(path);
  std::uint64_t value = 0;
  for (std::string word; file >> word;) {
    if (word == label && file >> value) return value;
  }
  return std::nullopt;
}

}  // namespace

int physical_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  }
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
        siblings;
    cores.insert(siblings);
  }
  std::size_t count = cores.size();
  std::size_t quota = 0;
  std::size_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    count = std::min(count, divide_up(quota, period));
  }
  return std::max(1, static_cast<int>(count));
}

std::uint64_t free_memory_bytes() {
  std::uint64_t free = number_after("/proc/meminfo", "MemAvailable:").value_or(0) * 1024;
  std::uint64_t limit = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> limit) {
    const std::uint64_t used = number_after("/sys/fs/cgroup/memory.stat", "anon").value_or(0);
    free = std::min(free, limit - std::min(limit, used));
  }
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

void return_freed_memory() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

std::optional<std::string> environment_variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::filesystem::path user_cache_dir() {
  if (const auto cache = environment_variable("XDG_CACHE_HOME")) return *cache;
  if (const auto home = environment_variable("HOME"))
    return std::filesystem::path(*home) / ".cache";
  fail(ErrorKind::kInvalidArgument, "there is no cache folder: set HOME or XDG_CACHE_HOME");
}

std::filesystem::path cache_dir_or_default(const std::filesystem::path& chosen) {
  return chosen.empty() ? user_cache_dir() / "baton" : chosen;
}

}  // namespace baton
