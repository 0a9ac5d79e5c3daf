#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace baton {

/// Turns tokens' bytes into text that is safe to send: whole characters, and nothing of a stop
/// text. However the bytes are cut into pieces, the text adds up to the same.
class TextStream {
 public:
  /// Empty stop texts are ignored.
  explicit TextStream(std::vector<std::string> stops);

  /// The text that these bytes release. Not after `stopped`.
  std::string push(std::string_view bytes);

  /// True once a stop text has been seen.
  bool stopped() const { return !stop_text_.empty(); }
  const std::string& stop_text() const { return stop_text_; }

  /// What was still held back. A character that was never finished is dropped.
  std::string finish();

 private:
  std::vector<std::string> stops_;
  std::string unfinished_character_;
  /// Valid text that is the start of a stop text.
  std::string held_;
  std::string stop_text_;
};

/// Throws `kInvalidArgument` for more or longer stop texts than the generation loop can search for.
void check_stops(const std::vector<std::string>& stops);

}  // namespace baton
