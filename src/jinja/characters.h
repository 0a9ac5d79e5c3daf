#pragma once

// Python's classes of characters, in terms of Unicode's properties.

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "base/text.h"
#include "jinja/budget.h"

namespace baton::jinja {

/// The character at `offset`, which moves past it. In text that is not UTF-8, any byte with the
/// continuation bytes after it counts as U+FFFD.
inline char32_t next_char(std::string_view text, std::size_t& offset) {
  const std::size_t begin = offset++;
  while (offset < text.size() && is_continuation(text[offset])) ++offset;
  const auto length = static_cast<utf8proc_ssize_t>(offset - begin);
  spend(1 + length / 8);
  const auto* const bytes = reinterpret_cast<const utf8proc_uint8_t*>(&text[begin]);
  utf8proc_int32_t c = 0;
  return utf8proc_iterate(bytes, length, &c) == length ? c : 0xfffd;
}

/// The character before `offset`, which moves to its start.
inline char32_t previous_char(std::string_view text, std::size_t& offset) {
  const std::size_t end = offset--;
  while (offset > 0 && is_continuation(text[offset])) --offset;
  std::size_t at = offset;
  return next_char(text.substr(0, end), at);
}

inline std::size_t count_chars(std::string_view text) {
  if (text.empty()) return 0;
  spend(1 + text.size() / 16);
  return text.size() - std::ranges::count_if(text.substr(1), is_continuation);
}

inline std::string encode_char(char32_t c) {
  if (c > 0x10ffff) reject("there is no character {:#x}", static_cast<unsigned>(c));
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(utf8proc_codepoint_valid(c) ? c : 0xfffd, bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

inline bool is_in(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  return utf8proc_category(c) >= first && utf8proc_category(c) <= last;
}

inline bool is_line_break(char32_t c) {
  return std::u32string_view(U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029").find(c) !=
         std::u32string_view::npos;
}
inline bool is_space(char32_t c) {
  return c == '\t' || c == 0x1f || is_line_break(c) || utf8proc_category(c) == UTF8PROC_CATEGORY_ZS;
}
/// Only ASCII's, since numbers are read with it.
inline bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }
inline bool is_letter(char32_t c) { return is_in(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
/// Whether `repr` leaves it as it is.
inline bool is_printable(char32_t c) {
  return c == ' ' || is_in(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

inline char32_t to_upper(char32_t c) { return utf8proc_toupper(c); }
inline char32_t to_lower(char32_t c) { return utf8proc_tolower(c); }
inline bool is_upper(char32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_LU; }
inline bool is_lower(char32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_LL; }

}  // namespace baton::jinja
