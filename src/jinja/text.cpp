#include "jinja/text.h"

#include <algorithm>

namespace baton::jinja {
namespace {

void check_text_size(std::size_t bytes) {
  if (bytes > kMaxTextBytes)
    reject("a string or the output is longer than {} MiB", kMaxTextBytes >> 20);
}

void append_bytes(TextBuffer& buffer, std::string_view bytes) {
  check_text_size(buffer.bytes.size() + bytes.size());
  spend_on_bytes(bytes.size());
  buffer.bytes.append(bytes);
}

void append_span(TextBuffer& buffer, std::size_t begin, std::size_t end) {
  if (begin == end) return;
  if (!buffer.foreign.empty() && buffer.foreign.back().end == begin) {
    buffer.foreign.back().end = end;
  } else {
    buffer.foreign.push_back({begin, end});
  }
}

/// Calls `visit` with each foreign part of [begin, end), counted from `begin`, while it returns
/// true. It may add spans to the buffer.
template <typename Visit>
void visit_spans(const TextBuffer& buffer, std::size_t begin, std::size_t end, Visit visit) {
  const auto& spans = buffer.foreign;
  std::size_t i =
      std::ranges::upper_bound(spans, begin, {}, &MarkedText::Span::end) - spans.begin();
  for (; begin < end && i < spans.size() && spans[i].begin < end; ++i) {
    spend(1);
    if (!visit(std::max(spans[i].begin, begin) - begin, std::min(spans[i].end, end) - begin)) break;
  }
}

}  // namespace

Text::Text(std::string_view bytes, bool foreign) {
  TextBuilder builder;
  builder.add(bytes, foreign);
  *this = builder.take();
}

Text Text::slice(std::size_t begin, std::size_t end) const {
  Text part = *this;
  part.begin_ += begin;
  part.size_ = end - begin;
  return part;
}

Text Text::plus(const Text& other) const {
  if (other.empty()) return as_markup(false);
  if (empty()) return other.as_markup(false);
  const std::size_t total = size() + other.size();
  check_text_size(total);
  Text sum = as_markup(false);
  const bool at_end = buffer_->growable && begin_ + size() == buffer_->bytes.size();
  if (!at_end || begin_ + total > buffer_->bytes.capacity()) {
    sum.buffer_ = std::allocate_shared<TextBuffer>(Metered<TextBuffer>());
    sum.buffer_->growable = true;
    sum.buffer_->bytes.reserve(total + (at_end ? total / 2 : 0) + 32);
    sum.begin_ = 0;
    copy_to(*sum.buffer_, 0, size());
  }
  other.copy_to(*sum.buffer_, 0, other.size());
  sum.size_ = total;
  return sum;
}

std::vector<MarkedText::Span> Text::foreign_spans() const {
  std::vector<MarkedText::Span> spans;
  if (empty()) return spans;
  visit_spans(*buffer_, begin_, begin_ + size(), [&](std::size_t from, std::size_t to) {
    spans.push_back({from, to});
    return true;
  });
  return spans;
}

bool Text::any_foreign(std::size_t begin, std::size_t end) const {
  bool found = false;
  if (empty()) return found;
  visit_spans(*buffer_, begin_ + begin, begin_ + end, [&](std::size_t, std::size_t) {
    found = true;
    return false;
  });
  return found;
}

Text Text::as_markup(bool markup) const {
  Text copy = *this;
  copy.markup_ = markup;
  return copy;
}

void Text::copy_to(TextBuffer& target, std::size_t begin, std::size_t end) const {
  if (begin == end) return;
  const std::size_t offset = target.bytes.size();
  append_bytes(target, view().substr(begin, end - begin));
  visit_spans(*buffer_, begin_ + begin, begin_ + end, [&](std::size_t from, std::size_t to) {
    append_span(target, offset + from, offset + to);
    return true;
  });
}

void TextBuilder::add(std::string_view bytes, bool foreign) {
  append_bytes(buffer_, bytes);
  if (foreign) append_span(buffer_, buffer_.bytes.size() - bytes.size(), buffer_.bytes.size());
}

void TextBuilder::add(const Text& text, std::size_t begin, std::size_t end) {
  text.copy_to(buffer_, begin, end);
}

void TextBuilder::repeat(const Text& text, std::int64_t count) {
  if (text.empty() || count <= 0) return;
  check_text_size(std::min<std::size_t>(count, kMaxTextBytes + 1) * text.size());
  for (std::int64_t i = 0; i < count; ++i) add(text);
}

Text TextBuilder::take() {
  Text text;
  if (buffer_.bytes.empty()) return text;
  text.size_ = buffer_.bytes.size();
  text.buffer_ =
      std::allocate_shared<TextBuffer>(Metered<TextBuffer>(), std::exchange(buffer_, {}));
  return text;
}

}  // namespace baton::jinja
