#include "base/socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "base/fail.h"

namespace baton {
namespace {

void switch_on(int descriptor, int level, int option, int value = 1) {
  ::setsockopt(descriptor, level, option, &value, sizeof value);
}

Socket prepared(int descriptor) {
  if (descriptor < 0) return {};
  ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  ::fcntl(descriptor, F_SETFL, O_NONBLOCK);
  switch_on(descriptor, IPPROTO_TCP, TCP_NODELAY);
  return Socket(descriptor);
}

}  // namespace

Socket& Socket::operator=(Socket&& other) noexcept {
  const Socket closing(std::exchange(descriptor_, other.release()));
  return *this;
}

Socket::~Socket() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

Socket Socket::listen(Address& address) {
  const Address::Entries entry = address.resolve().front().look_up();
  Socket socket = prepared(::socket(entry->ai_family, SOCK_STREAM, 0));
  if (socket) switch_on(socket.descriptor_, SOL_SOCKET, SO_REUSEADDR);
  if (!socket || ::bind(socket.descriptor_, entry->ai_addr, entry->ai_addrlen) != 0 ||
      ::listen(socket.descriptor_, SOMAXCONN) != 0 ||
      ::getsockname(socket.descriptor_, entry->ai_addr, &entry->ai_addrlen) != 0) {
    fail(ErrorKind::kUnavailable, "cannot listen on {}: {}", address.to_string(),
         std::generic_category().message(errno));
  }
  address.port = Address::of(*entry->ai_addr, entry->ai_addrlen).port;
  return socket;
}

Socket Socket::connect(const Address& address, Clock::duration patience,
                       const std::stop_token& stop) {
  int error = 0;
  const Address::Entries entries = address.look_up();
  for (const addrinfo* entry = entries.get(); entry != nullptr; entry = entry->ai_next) {
    Socket socket = prepared(::socket(entry->ai_family, SOCK_STREAM, 0));
    if (!socket || (::connect(socket.descriptor_, entry->ai_addr, entry->ai_addrlen) != 0 &&
                    errno != EINPROGRESS)) {
      error = errno;
      continue;
    }
    error = ETIMEDOUT;
    socklen_t size = sizeof error;
    if (socket.wait_for(POLLOUT, Clock::now() + patience, stop))
      ::getsockopt(socket.descriptor_, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error == 0) return socket;
  }
  throw Error(ErrorKind::kUnavailable, std::generic_category().message(error));
}

Socket Socket::duplicate() const { return Socket(::fcntl(descriptor_, F_DUPFD_CLOEXEC, 0)); }

Socket Socket::accept(Address& peer) const {
  sockaddr_storage storage{};
  auto* const place = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  Socket socket = prepared(::accept(descriptor_, place, &size));
  if (socket) peer = Address::of(*place, size);
  return socket;
}

bool Socket::send(std::string_view bytes) const {
  return ::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

bool Socket::receive_some(std::string& bytes, std::size_t size) const {
  std::array<char, 1024> part{};
  const ssize_t count =
      ::recv(descriptor_, part.data(), std::min(part.size(), size - bytes.size()), 0);
  if (count > 0) bytes.append(part.data(), static_cast<std::size_t>(count));
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

std::optional<std::string> Socket::receive(std::size_t size, Clock::duration patience,
                                           const std::stop_token& stop) const {
  const Clock::time_point deadline = Clock::now() + patience;
  std::string bytes;
  while (bytes.size() < size) {
    if (!wait_for(POLLIN, deadline, stop) || !receive_some(bytes, size)) return std::nullopt;
  }
  return bytes;
}

void Socket::end_after_silence(std::chrono::milliseconds silence) const {
  const auto seconds = static_cast<int>(std::chrono::ceil<std::chrono::seconds>(silence).count());
  switch_on(descriptor_, SOL_SOCKET, SO_KEEPALIVE);
  switch_on(descriptor_, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  switch_on(descriptor_, IPPROTO_TCP, TCP_KEEPCNT, std::min(seconds, 127));
#ifdef __APPLE__
  switch_on(descriptor_, IPPROTO_TCP, TCP_KEEPALIVE, 1);
  switch_on(descriptor_, IPPROTO_TCP, TCP_RXT_CONNDROPTIME, seconds);
#else
  switch_on(descriptor_, IPPROTO_TCP, TCP_KEEPIDLE, 1);
  switch_on(descriptor_, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000 * seconds);
#endif
}

void Socket::shut_down() const { ::shutdown(descriptor_, SHUT_RDWR); }

bool Socket::wait_for(short events, Clock::time_point deadline, const std::stop_token& stop) const {
  for (pollfd watched{descriptor_, events, 0}; !stop.stop_requested() && Clock::now() < deadline;) {
    if (::poll(&watched, 1, 50) > 0) return true;
  }
  return false;
}

}  // namespace baton
