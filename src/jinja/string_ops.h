#pragma once

// Python's work on strings, which filters and methods share. All of it keeps the marks.

#include <cstdint>
#include <string>
#include <string_view>

#include "jinja/characters.h"
#include "jinja/value.h"

namespace baton::jinja {

enum class Side { kLeft, kRight, kBoth };

enum class Casing {
  kLower,
  kUpper,
  kSwapped,
  kCapitalized,
  kTitle,  ///< A capital after whatever has no case, as `str.title`.
  kWords,  ///< A capital after a space, a hyphen or an opening bracket, as the `title` filter.
};

/// As `find` and `rfind`, but they charge for the work.
std::size_t find_bytes(std::string_view text, std::string_view needle, std::size_t from = 0);
std::size_t find_last_bytes(std::string_view text, std::string_view needle);

/// Where that character starts, clamped to the text. A negative index counts from the end.
std::size_t char_offset(std::string_view text, std::int64_t index);

/// `chars` and `separator` may be `none`, for whitespace. A negative `limit` is no limit.
Text strip(const Text& text, const Value& chars, Side side);
Items split(const Text& text, const Value& separator, std::int64_t limit, Side from);
Items split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, const Text& old, const Text& replacement, std::int64_t limit);
Text join(const Items& items, const Text& separator);
Text recase(const Text& text, Casing casing);
/// Puts `fill` on that side until there are `width` characters.
Text pad(const Text& text, std::int64_t width, const Text& fill, Side side);
/// Gives Markup, and leaves Markup as it is.
Text escape_html(const Text& text);

/// Adds `text` to `out`. Where `substitute` gives a character anything but the empty string, that
/// takes its place and its mark. It is not asked about printable ASCII outside `special`.
template <typename Substitute>
void add_escaped(TextBuilder& out, const Text& text, std::string_view special,
                 Substitute substitute) {
  const std::string_view bytes = text.view();
  const auto plain = [&](char c) {
    for (const char other : special)
      if (c == other) return false;
    return c >= ' ' && c <= '~';
  };
  spend(bytes.size() / 4);
  std::size_t done = 0;
  for (std::size_t end = 0; end < bytes.size();) {
    if (plain(bytes[end])) {
      ++end;
      continue;
    }
    const std::size_t begin = end;
    const std::string other = substitute(next_char(bytes, end));
    if (other.empty()) continue;
    spend(4);
    out.add(text, done, begin);
    out.add(other, text.any_foreign(begin, end));
    done = end;
  }
  out.add(text, done, bytes.size());
}

}  // namespace baton::jinja
