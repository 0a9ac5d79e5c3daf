#include "http/idle_wait.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/fail.h"

namespace baton::http {
namespace {

thread_local int end_of_waits = -1;

}  // namespace

IdleWait::IdleWait() {
  std::array<int, 2> ends{};
  if (::pipe(ends.data()) != 0) fail(ErrorKind::kUnavailable, "too many files are open");
  for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
  ended_ = ends[0];
  ender_ = ends[1];
}

IdleWait::~IdleWait() {
  end_all();
  ::close(ended_);
}

void IdleWait::adopt_thread() const { end_of_waits = ended_; }

void IdleWait::end_all() {
  if (ender_ >= 0) ::close(std::exchange(ender_, -1));
}

int IdleWait::wait(int socket, std::time_t seconds) {
  constexpr std::time_t kLongest = 1'000'000;
  std::array<pollfd, 2> awaited = {{{socket, POLLIN}, {end_of_waits, POLLIN}}};
  while (::poll(awaited.data(), awaited.size(),
                static_cast<int>(1000 * std::min(seconds, kLongest))) < 0 &&
         errno == EINTR) {
  }
  if (awaited[0].revents == 0) ::shutdown(socket, SHUT_RD);
  return 0;
}

}  // namespace baton::http
