#include "base/cluster_key.h"

#include <gtest/gtest.h>

#include <cstdlib>

namespace baton {
namespace {

[[noreturn]] void make_keys_before_and_at_the_exit() {
  // Handlers run in reverse, so this one follows any that OpenSSL adds when it is first used.
  static_cast<void>(std::atexit([] { std::_Exit(ClusterKey::generate().certificate.empty()); }));
  ClusterKey::generate();
  std::exit(EXIT_FAILURE);
}

TEST(ClusterKeyDeathTest, OpenSslStillWorksForThreadsThatOutliveMain) {
  // A new process, in which no other test has used OpenSSL.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(make_keys_before_and_at_the_exit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace baton
