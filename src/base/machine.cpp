#include "base/machine.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <set>
#include <thread>

#include "base/fail.h"
#include "base/text.h"
#include "base/types.h"

#ifdef __APPLE__
#include <mach-o/dyld.h>
#include <sys/sysctl.h>
#else
#include <sched.h>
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

#else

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

#endif

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return printable(name.data());
}

std::filesystem::path own_executable() {
#ifdef __APPLE__
  std::array<char, 4096> path{};
  auto size = static_cast<std::uint32_t>(path.size());
  _NSGetExecutablePath(path.data(), &size);
  return path.data();
#else
  return std::filesystem::read_symlink("/proc/self/exe");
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

std::chrono::nanoseconds thread_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace baton
