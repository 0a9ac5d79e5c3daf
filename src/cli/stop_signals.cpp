#include "cli/stop_signals.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "base/fail.h"

namespace baton::cli {
namespace {

/// Any thread may get the signal, so its handler wakes the waiting one through a pipe.
std::array<int, 2> wake_pipe{};

extern "C" void on_stop_signal(int /*signal*/) {
  const char byte = 0;
  [[maybe_unused]] const ssize_t written = ::write(wake_pipe[1], &byte, 1);
}

}  // namespace

void wait_for_stop_signal() {
  if (::pipe(wake_pipe.data()) != 0) fail(ErrorKind::kUnavailable, "too many files are open");
  struct sigaction action{};
  action.sa_handler = on_stop_signal;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  ::sigaction(SIGINT, &action, nullptr);
  ::sigaction(SIGTERM, &action, nullptr);
  char byte = 0;
  while (::read(wake_pipe[0], &byte, 1) < 0 && errno == EINTR) {
  }
}

}  // namespace baton::cli
