#include "rpc/socket_exchange.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <deque>
#include <thread>

#include "base/log.h"
#include "rpc/polled_stream.h"
#include "rpc/wire.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// A wait is spent polling for this long, which covers a sum and the sampling between two steps.
/// Then the thread sleeps.
constexpr auto kLongestSpin = 2ms;
constexpr auto kPatienceWithMembers = 3s;

/// Two numbers of 64 bits come before each message: its size, and the time at which it was sent. A
/// connection opens with two more each way: the meeting's ticket, and the sender's rank.
using Numbers = std::array<std::uint64_t, 2>;

void write_numbers(PolledStream& stream, Numbers numbers) {
  const auto bytes = std::bit_cast<std::array<char, sizeof numbers>>(numbers);
  stream.write({bytes.data(), bytes.size()});
}

Numbers numbers_in(std::string_view bytes) {
  std::array<char, sizeof(Numbers)> first{};
  bytes.copy(first.data(), first.size());
  return std::bit_cast<Numbers>(first);
}

/// The link to one other member.
struct MemberLink {
  PolledStream stream;
  SlowLink slowed;
  /// What has come and is no whole message yet.
  std::string received;
  /// With the times at which they count as having arrived.
  std::deque<std::pair<Clock::time_point, std::string>> messages;
  std::size_t queued_bytes = 0;
  /// The least by which this clock was ahead of a message's time. Messages are read only when they
  /// are needed, so an added delay must count from when they were sent.
  Clock::duration clock_lead = Clock::duration::max();

  /// False if the link has ended, or the member breaks the protocol.
  bool pump() {
    if (!stream.pump(received)) return false;
    while (received.size() >= sizeof(Numbers)) {
      const auto [size, time] = numbers_in(received);
      if (size > Step::kMaxBytes || queued_bytes > Step::kMaxBytes) return false;
      if (received.size() < sizeof(Numbers) + size) break;
      const Clock::time_point sent{Clock::duration(time & (~std::uint64_t{0} >> 2))};
      clock_lead = std::min(clock_lead, Clock::now() - sent);
      messages.emplace_back(slowed.arrival(size, sent + clock_lead),
                            received.substr(sizeof(Numbers), size));
      received.erase(0, sizeof(Numbers) + size);
      queued_bytes += sizeof(Numbers) + size;
    }
    return true;
  }
};

class SocketExchange final : public Exchange {
 public:
  /// By rank, with null for this member.
  explicit SocketExchange(std::vector<std::unique_ptr<MemberLink>> links)
      : links_(std::move(links)) {}

  void send(int to, std::string_view message) override {
    MemberLink& link = *links_.at(to);
    write_numbers(
        link.stream,
        {message.size(), static_cast<std::uint64_t>(Clock::now().time_since_epoch().count())});
    link.stream.write(message);
    if (is_broken_ || !link.pump()) give_up();
  }

  std::string receive(int from, const IdleWork& meanwhile) override {
    MemberLink& link = *links_.at(from);
    wait([&] { return link.messages.empty() ? Clock::time_point::max() : link.messages[0].first; },
         meanwhile);
    std::string message = std::move(link.messages.front().second);
    link.messages.pop_front();
    link.queued_bytes -= sizeof(Numbers) + message.size();
    return message;
  }

  void send_step(int to, const Step& step) override {
    wire::Step message;
    encode(step, message);
    send(to, message.SerializeAsString());
    wait([] { return Clock::time_point(); }, {});
  }

  Step receive_step(int from, const IdleWork& meanwhile) override {
    wire::Step message;
    if (!message.ParseFromString(receive(from, meanwhile))) give_up();
    return decode(std::move(message));
  }

  void cancel() override {
    is_broken_ = true;
    for (const std::unique_ptr<MemberLink>& link : links_) {
      if (link) link->stream.socket().shut_down();
    }
  }

 private:
  [[noreturn]] void give_up() {
    cancel();
    throw GroupBroken("a link of the group has broken");
  }

  /// Drives all links until everything has been sent, and the time that `ready_at` gives has come.
  void wait(const std::function<Clock::time_point()>& ready_at, const IdleWork& meanwhile) {
    for (const Clock::time_point start = Clock::now();;) {
      bool is_flushed = true;
      for (const std::unique_ptr<MemberLink>& link : links_) {
        if (is_broken_ || (link && !link->pump())) give_up();
        is_flushed = is_flushed && (!link || link->stream.is_flushed());
      }
      const Clock::time_point ready = is_flushed ? ready_at() : Clock::time_point::max();
      const Clock::time_point now = Clock::now();
      if (ready <= now) return;
      if (meanwhile && meanwhile()) continue;
      // With more members than cores on a machine, the one that is awaited may need this core.
      if (now < start + kLongestSpin || ready < now + kLongestSpin) {
        std::this_thread::yield();
      } else {
        sleep(std::min<Clock::duration>(ready - now - 1ms, 1min));
      }
    }
  }

  void sleep(Clock::duration longest) const {
    std::vector<pollfd> watched;
    for (const std::unique_ptr<MemberLink>& link : links_) {
      if (!link) continue;
      const auto events = static_cast<short>(POLLIN | (link->stream.awaits_room() ? POLLOUT : 0));
      watched.push_back({link->stream.socket().descriptor(), events, 0});
    }
    ::poll(watched.data(), watched.size(), static_cast<int>(longest / 1ms));
  }

  const std::vector<std::unique_ptr<MemberLink>> links_;
  std::atomic<bool> is_broken_ = false;
};

/// The far member's rank, once it has named the meeting. A caller names it first, so that a
/// stranger learns nothing.
std::optional<std::uint64_t> greet(MemberLink& link, const Meeting& meeting, bool has_dialled,
                                   Clock::time_point deadline, const std::stop_token& stop) {
  const Numbers own = {meeting.ticket, static_cast<std::uint64_t>(meeting.rank())};
  if (has_dialled) write_numbers(link.stream, own);
  while (link.stream.pump(link.received) && link.received.size() < sizeof own) {
    if (!link.stream.socket().wait_for(POLLIN, deadline, stop)) return std::nullopt;
  }
  const auto [ticket, rank] = numbers_in(link.received);
  if (link.received.size() < sizeof own || ticket != meeting.ticket) return std::nullopt;
  link.received.erase(0, sizeof own);
  if (!has_dialled) write_numbers(link.stream, own);
  return link.stream.pump(link.received) ? std::optional(rank) : std::nullopt;
}

}  // namespace

std::shared_ptr<Exchange> meet_over_sockets(const Meeting& meeting, const Dialer& dialer,
                                            const Socket& door, const std::stop_token& stop) {
  const Clock::time_point deadline = Clock::now() + kPatienceWithMembers;
  std::vector<std::unique_ptr<MemberLink>> links(meeting.members);
  const auto link_over = [&](Socket socket, bool has_dialled) {
    return std::make_unique<MemberLink>(MemberLink{
        {std::move(socket), dialer.key, has_dialled, dialer.silence}, SlowLink(meeting.link)});
  };
  for (std::uint64_t rank = 0; const Address& address : meeting.earlier) {
    try {
      links[rank] = link_over(Socket::connect(address, deadline - Clock::now(), stop), true);
    } catch (const Error& error) {
      log::warning("cannot connect to {} for a group: {}", address.to_string(), error.what());
      return nullptr;
    }
    if (greet(*links[rank], meeting, true, deadline, stop) != rank) return nullptr;
    ++rank;
  }
  while (std::ranges::count(links, nullptr, &std::unique_ptr<MemberLink>::get) > 1) {
    if (!door.wait_for(POLLIN, deadline, stop)) return nullptr;
    Address caller;
    Socket socket = door.accept(caller);
    if (!socket) continue;
    std::unique_ptr<MemberLink> link = link_over(std::move(socket), false);
    const auto rank = greet(*link, meeting, false, std::min(deadline, Clock::now() + 1s), stop);
    if (rank && *rank > meeting.earlier.size() && *rank < links.size())
      links[*rank] = std::move(link);
  }
  return std::make_shared<SocketExchange>(std::move(links));
}

}  // namespace baton
