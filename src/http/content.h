#pragma once

#include <string>
#include <string_view>

#include "baton/engine.h"
#include "http/json.h"

namespace baton::http {

/// Puts a line break between two texts, but not beside an image.
void add_line(std::string& text, std::string_view more);

/// Reads the content of a chat's messages, as any of the APIs gives it. Images go to the chat, and
/// leave their markers in the text.
class ContentReader {
 public:
  /// The chat must outlive it.
  ContentReader(Chat& chat, const ModelInfo& model)
      : chat_(chat), reads_images_(model.reads_images) {}

  /// A string, or a list of parts, without any reasoning. A client cannot change its past, so a
  /// part of that which the model cannot read is left out with a note, and is no error.
  std::string text_of(const Field& content, bool is_past = false) const;
  std::string text_of_part(const Field& part, bool is_past = false) const;
  /// The reasoning among the parts of an assistant's content.
  std::string reasoning_in(const Field& content) const;

 private:
  Chat& chat_;
  bool reads_images_;
};

}  // namespace baton::http
