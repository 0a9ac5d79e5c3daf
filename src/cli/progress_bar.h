#pragma once

#include <chrono>
#include <string>

#include "baton/options.h"

namespace baton::cli {

/// Shows progress on standard error: in place on a terminal, and as a line now and then in a log.
class ProgressBar {
 public:
  ProgressBar();
  ~ProgressBar() { end_line(); }

  void show(const Progress& progress);

 private:
  void end_line();

  bool on_terminal_;
  bool line_is_open_ = false;
  std::string activity_;
  std::chrono::steady_clock::time_point last_shown_;
};

}  // namespace baton::cli
