#include "cli/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "base/log.h"
#include "base/text.h"

namespace baton::cli {
namespace {

using namespace std::chrono_literals;

std::string meter(const Progress& progress) {
  constexpr std::uint64_t kCells = 20;
  const std::uint64_t done = std::min(progress.done_bytes, progress.total_bytes);
  return fmt::format("[{:<{}}] {:3}% of {}", std::string(kCells * done / progress.total_bytes, '#'),
                     kCells, 100 * done / progress.total_bytes, format_bytes(progress.total_bytes));
}

std::size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar() : on_terminal_(::isatty(STDERR_FILENO) != 0) {}

void ProgressBar::show(const Progress& progress) {
  const auto now = std::chrono::steady_clock::now();
  const bool is_new = std::exchange(activity_, progress.activity) != progress.activity;
  if (is_new) end_line();
  if (progress.total_bytes == 0) {
    if (is_new) log::info("{}", progress.activity);
    return;
  }
  const bool is_done = progress.done_bytes >= progress.total_bytes;
  if (!is_new && !is_done && now - last_shown_ < (on_terminal_ ? 100ms : 5s)) return;
  last_shown_ = now;
  if (!on_terminal_) {
    log::info("{} {}", meter(progress), progress.activity);
    return;
  }
  // A line that wrapped could not be drawn over.
  const std::string line = fmt::format("{} {}", meter(progress), printable(progress.activity));
  std::cerr << fmt::format("\r{:.{}}\x1B[K", line, terminal_columns() - 1) << std::flush;
  line_is_open_ = true;
  if (is_done) end_line();
}

void ProgressBar::end_line() {
  if (std::exchange(line_is_open_, false)) std::cerr << '\n';
}

}  // namespace baton::cli
