#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/budget.h"
#include "jinja/marked_text.h"

namespace baton::jinja {

struct TextBuffer {
  std::basic_string<char, std::char_traits<char>, Metered<char>> bytes;
  Vector<MarkedText::Span> foreign;
  /// Whether `Text::plus` may add to the spare capacity. Never so for a template's literals, which
  /// threads share.
  bool growable = false;
};

/// An immutable string that knows which of its bytes are foreign. Copies and slices share the
/// bytes, and a view stays valid for as long as the text lives. Offsets count bytes.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, bool foreign = false);

  std::string_view view() const {
    return buffer_ ? std::string_view(buffer_->bytes.data() + begin_, size_) : std::string_view("");
  }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  Text slice(std::size_t begin, std::size_t end) const;

  /// Adding to the same string again and again takes linear time in all.
  Text plus(const Text& other) const;

  std::vector<MarkedText::Span> foreign_spans() const;
  bool any_foreign(std::size_t begin, std::size_t end) const;
  bool any_foreign() const { return any_foreign(0, size_); }

  /// Whether this is what jinja2 calls Markup: the result of `safe` or `escape`.
  bool is_markup() const { return markup_; }
  Text as_markup(bool markup = true) const;

 private:
  friend class TextBuilder;

  void copy_to(TextBuffer& target, std::size_t begin, std::size_t end) const;

  std::shared_ptr<TextBuffer> buffer_;
  std::uint32_t begin_ = 0;
  std::uint32_t size_ : 31 = 0;
  bool markup_ : 1 = false;
};

class TextBuilder {
 public:
  void add(std::string_view bytes, bool foreign = false);
  void add(const Text& text) { add(text, 0, text.size()); }
  void add(const Text& text, std::size_t begin, std::size_t end);
  void repeat(const Text& text, std::int64_t count);

  /// Leaves the builder empty.
  Text take();

 private:
  TextBuffer buffer_;
};

}  // namespace baton::jinja
