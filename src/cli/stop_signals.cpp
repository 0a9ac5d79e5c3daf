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

extern "C" void on_stop_signal(int signal) {
  const auto byte = static_cast<char>(signal);
  [[maybe_unused]] const ssize_t written = ::write(wake_pipe[1], &byte, 1);
}

void handle_signal(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigaction(signal, &action, nullptr);
}

}  // namespace

void exit_on_terminate() {
  handle_signal(SIGTERM, [](int /*signal*/) { ::_exit(0); });
}

Stop wait_for_stop_signal() {
  if (::pipe(wake_pipe.data()) != 0) fail(ErrorKind::kUnavailable, "too many files are open");
  for (const int signal : {SIGINT, SIGTERM}) handle_signal(signal, on_stop_signal);
  // Under nohup it stays ignored.
  if (struct sigaction hang_up{};
      ::sigaction(SIGHUP, nullptr, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
    handle_signal(SIGHUP, on_stop_signal);
  char byte = 0;
  while (::read(wake_pipe[0], &byte, 1) < 0 && errno == EINTR) {
  }
  for (const int signal : {SIGINT, SIGTERM})
    handle_signal(signal, [](int second) { ::_exit(128 + second); });
  return byte == SIGINT ? Stop::kAtOnce : Stop::kDrain;
}

}  // namespace baton::cli
