#include "base/address.h"

#include "support/testing.h"

namespace baton {
namespace {

TEST(Address, NamesAndBothKindsOfNumberMakeTheRoundTrip) {
  for (const char* text : {"desk.local:9338", "127.0.0.1:0", "[::1]:65535"}) {
    EXPECT_EQ(Address::parse(text).to_string(), text);
  }
  EXPECT_EQ(Address::parse(" desk:1 ").host, "desk");
}

TEST(Address, AnythingElseIsRefused) {
  for (const char* text :
       {"", "desk", "9338", ":1", "desk:", "desk:65536", "::1:80", "http://a:1", "unix:/a:1"}) {
    EXPECT_THAT([&] { Address::parse(text); }, fails_with(ErrorKind::kInvalidArgument, "host:port"))
        << text;
  }
}

TEST(Address, WildcardsAreNotLoopback) {
  for (const char* text : {"127.0.0.1:1", "127.9.9.9:1", "[::1]:1"})
    EXPECT_TRUE(Address::parse(text).is_loopback()) << text;
  for (const char* text : {"0.0.0.0:1", "[::]:1"})
    EXPECT_FALSE(Address::parse(text).is_loopback()) << text;
}

}  // namespace
}  // namespace baton
