// A group's links, over loopback.

#include <future>

#include "rpc/socket_exchange.h"
#include "rpc/wire.h"
#include "support/testing.h"

namespace baton {
namespace {

using Ends = std::pair<std::shared_ptr<Exchange>, std::shared_ptr<Exchange>>;

/// Member 1 dials member 0, and names that ticket in place of 1.
Ends meet_on_loopback(const std::optional<ClusterKey>& own_key,
                      const std::optional<ClusterKey>& callers_key, std::uint64_t ticket = 1,
                      LinkLimits link = {}) {
  Address address{"127.0.0.1", 0};
  const Socket door = Socket::listen(address);
  std::stop_source stop;
  auto first = std::async(std::launch::async, [&] {
    return meet_over_sockets({1, 2, {}, link}, {own_key}, door, stop.get_token());
  });
  const auto second = meet_over_sockets({ticket, 2, {address}, link}, {callers_key}, {}, {});
  if (!second) stop.request_stop();
  return {first.get(), second};
}

TEST(SocketExchange, LetsInOnlyThoseWithTheKeyAndTheTicket) {
  const ClusterKey key = ClusterKey::generate();
  EXPECT_EQ(meet_on_loopback(key, ClusterKey::generate()), Ends());
  EXPECT_EQ(meet_on_loopback(key, std::nullopt), Ends());
  EXPECT_EQ(meet_on_loopback(std::nullopt, key), Ends());
  EXPECT_EQ(meet_on_loopback(key, key, 2), Ends());
  EXPECT_EQ(meet_on_loopback(std::nullopt, std::nullopt, 2), Ends());
}

TEST(SocketExchange, CarriesLargeMessagesBothWaysAtOnce) {
  for (const std::optional<ClusterKey>& key : {std::optional(ClusterKey::generate()), {}}) {
    const auto [first, second] = meet_on_loopback(key, key);
    ASSERT_TRUE(first && second);
    // Far more than the sockets' buffers hold.
    const auto swap = [](Exchange& own, int other) {
      own.send(other, std::string(20 << 20, static_cast<char>('a' + other)));
      own.send(other, "");
      return own.receive(other, {}) + own.receive(other, {});
    };
    auto received = std::async(std::launch::async, swap, std::ref(*first), 1);
    EXPECT_TRUE(swap(*second, 0) == std::string(20 << 20, 'b'));
    EXPECT_TRUE(received.get() == std::string(20 << 20, 'a'));
  }
}

TEST(SocketExchange, HoldsAMessageBackForTheAddedDelay) {
  const std::chrono::milliseconds delay(30);
  const auto [first, second] = meet_on_loopback({}, {}, 1, {delay});
  const Clock::time_point start = Clock::now();
  first->send(1, "sum");
  EXPECT_EQ(second->receive(0, {}), "sum");
  EXPECT_GE(Clock::now() - start, delay);
}

TEST(SocketExchange, WakesBothEndsWhenOneCancels) {
  const auto [first, second] = meet_on_loopback({}, {});
  const auto wait_on = [](const std::shared_ptr<Exchange>& own, int other) {
    return std::async(std::launch::async, [own, other] { own->receive(other, {}); });
  };
  std::array waits = {wait_on(first, 1), wait_on(second, 0)};
  first->cancel();
  for (std::future<void>& wait : waits) EXPECT_THROW(wait.get(), GroupBroken);
}

TEST(Wire, RefusesADivisionWhoseSharesLieOutsideTheirCache) {
  const Cut entry{0, {{8}}};
  LoadOrder order{.manifest = {"header", 6}, .cuts = {entry}, .main_layers = 4};
  const auto decoded = [&](std::vector<Extent> runs, int rank) {
    order.division =
        Division{{5, 5}, {"w"}, {{"cache_k_l0", {8, {std::move(runs), {{4, 4}}}}}}, rank};
    wire::Load message;
    encode(order, message);
    return decode(message).division;
  };
  const std::optional<Division> sound = decoded({{0, 2}, {3, 1}}, 0);
  EXPECT_EQ(sound, order.division);
  for (const std::vector<Extent>& runs :
       {std::vector<Extent>{{4, 5}}, {{-1, 2}}, {{0, 0}}, {{0, 4}, {3, 1}}, {}}) {
    EXPECT_THAT([&] { decoded(runs, 0); }, fails_with(ErrorKind::kInvalidArgument, "share"));
  }
  // Only the head leads the group that has the last layers.
  EXPECT_THAT([&] { decoded({{0, 4}}, 1); }, fails_with(ErrorKind::kInvalidArgument, "rank"));
}

}  // namespace
}  // namespace baton
