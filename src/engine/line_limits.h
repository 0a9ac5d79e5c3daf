#pragma once

#include <optional>
#include <string>
#include <utility>

#include "base/types.h"
#include "baton/generation.h"

namespace baton {

/// Ends a completion of code where `Request::least_indent` or `time_for_lines` says so.
class LineLimits {
 public:
  explicit LineLimits(const Request& request)
      : least_indent_(request.least_indent), time_(request.time_for_lines) {}

  /// Takes the next token's bytes, and cuts off any that come too late. True if the output ends.
  bool ends_with(std::string& bytes, Clock::time_point first_token) {
    for (std::size_t i = 0; i < bytes.size() && least_indent_ > 0; ++i) {
      const bool is_indent = bytes[i] == ' ' || bytes[i] == '\t';
      if (bytes[i] == '\n') {
        indent_ = 0;
      } else if (indent_ && is_indent) {
        ++*indent_;
      } else if (std::exchange(indent_, std::nullopt).value_or(least_indent_) < least_indent_) {
        bytes.resize(i);
        return true;
      }
    }
    return time_ && bytes.find('\n') != std::string::npos && Clock::now() - first_token > *time_;
  }

 private:
  int least_indent_;
  std::optional<std::chrono::milliseconds> time_;
  /// While a line after the first has only white space.
  std::optional<int> indent_;
};

}  // namespace baton
