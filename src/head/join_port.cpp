#include "head/join_port.h"

#include <poll.h>

#include <algorithm>
#include <vector>

#include "base/event_count.h"

namespace baton {

JoinPort::JoinPort(Socket listener, Handler handler)
    : listener_(std::move(listener)),
      handler_(std::move(handler)),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

JoinPort::~JoinPort() {
  thread_.request_stop();
  listener_.shut_down();
}

std::optional<Address> JoinPort::vouch(std::uint64_t number) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(strangers_, [number](const Stranger& one) {
    return one.preamble && one.preamble->number == number;
  });
  if (found == strangers_.end()) return std::nullopt;
  Address source = found->source;
  strangers_.erase(found);
  return source;
}

void JoinPort::serve(const std::stop_token& stop) {
  for (std::vector<pollfd> watched; !stop.stop_requested();
       ::poll(watched.data(), watched.size(), 500)) {
    if (!watched.empty() && watched.front().revents != 0) accept();
    watched = {{listener_.descriptor(), POLLIN, 0}};
    const std::scoped_lock lock(mutex_);
    for (auto next = strangers_.begin(); next != strangers_.end();) {
      const auto one = next++;
      if (Clock::now() >= one->deadline) one->socket.shut_down();
      if (Clock::now() >= one->deadline || !read(*one)) {
        strangers_.erase(one);
      } else if (!one->preamble) {
        watched.push_back({one->socket.descriptor(), POLLIN, 0});
      }
    }
  }
}

void JoinPort::accept() {
  Stranger stranger{.deadline = Clock::now() + kStrangersTime};
  stranger.socket = listener_.accept(stranger.source);
  // With no descriptor to spare, the listener stays ready.
  if (!stranger.socket) return sleep_for(std::chrono::milliseconds(10));
  const std::scoped_lock lock(mutex_);
  strangers_.push_back(std::move(stranger));
  if (strangers_.size() <= kMostStrangers) return;
  // The oldest of the host that has the most goes, so that no host can crowd another out.
  const auto host_of = [](const Stranger& one) -> const std::string& { return one.source.host; };
  const auto dropped = std::ranges::max_element(strangers_, {}, [&](const Stranger& one) {
    return std::ranges::count(strangers_, one.source.host, host_of);
  });
  dropped->socket.shut_down();
  strangers_.erase(dropped);
}

/// False if the port has no more to do with the connection.
bool JoinPort::read(Stranger& stranger) {
  if (stranger.preamble) return true;
  if (!stranger.socket.receive_some(stranger.bytes, Preamble::kBytes) ||
      !Preamble::kTitle.starts_with(stranger.bytes.substr(0, Preamble::kTitle.size()))) {
    return false;
  }
  if (stranger.bytes.size() < Preamble::kBytes) return true;
  stranger.preamble = Preamble::parse(stranger.bytes);
  if (!stranger.preamble) return false;
  if (Socket twin = stranger.socket.duplicate()) handler_(*stranger.preamble, std::move(twin));
  // The head closes one that it has not asked for, and limits the handshake of one that it has.
  return stranger.preamble->purpose != Preamble::Purpose::kCallBack;
}

}  // namespace baton
