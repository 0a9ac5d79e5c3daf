#pragma once

#include <algorithm>
#include <string_view>

namespace baton {

/// Copying or printing a parsed value recurses, so deeper JSON is refused.
inline constexpr int kMaxJsonDepth = 128;

/// Finds where a JSON object, array or string ends, and how deep it is, without checking it.
class JsonScanner {
 public:
  /// Returns how many of the bytes belong to the value, which starts with the first byte of all.
  std::size_t scan(std::string_view bytes) {
    std::size_t length = 0;
    while (length < bytes.size() && !is_done_) {
      const char c = bytes[length++];
      if (in_string_) {
        in_string_ = is_escaped_ || c != '"';
        is_escaped_ = !is_escaped_ && c == '\\';
      } else {
        in_string_ = c == '"';
        if (c == '{' || c == '[') deepest_ = std::max(deepest_, ++depth_);
        if (c == '}' || c == ']') --depth_;
      }
      is_done_ = depth_ <= 0 && !in_string_;
    }
    return length;
  }

  bool is_done() const { return is_done_; }
  int deepest() const { return deepest_; }

 private:
  int depth_ = 0;
  int deepest_ = 0;
  bool in_string_ = false;
  bool is_escaped_ = false;
  bool is_done_ = false;
};

}  // namespace baton
