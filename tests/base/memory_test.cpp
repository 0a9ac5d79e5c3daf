#include "base/memory.h"

#include <fstream>

#include "support/testing.h"

namespace baton {
namespace {

#ifndef __APPLE__
TEST(FreeMemory, IsWithinTheTightestEnclosingCgroup) {
  const ScratchFolder root;
  const auto write = [&](const char* name, const char* text) {
    std::filesystem::create_directories((root.path / name).parent_path());
    std::ofstream(root.path / name) << text;
  };
  write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 1000 kB\n");
  write("proc/sys/kernel/random/boot_id", "boot\n");
  write("proc/self/cgroup", "4:memory:/old\n0::/outer/inner\n");
  write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  EXPECT_EQ(free_memory(root.path).bytes, 1024000);
  EXPECT_EQ(free_memory(root.path).ram_id, "boot");

  write("sys/fs/cgroup/outer/memory.max", "500000\n");
  write("sys/fs/cgroup/outer/memory.stat", "anon 100000\nfile 300000\n");
  EXPECT_EQ(free_memory(root.path).bytes, 400000);
  EXPECT_NE(free_memory(root.path).ram_id, "boot");

  // Version 1, in a container that sees its own group as the root.
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "300000\n");
  write("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 50000\n");
  EXPECT_EQ(free_memory(root.path).bytes, 250000);
}
#endif

}  // namespace
}  // namespace baton
