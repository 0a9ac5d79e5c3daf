#pragma once

// Characters as Python sees them. In text that is not UTF-8, a character is any byte with the
// continuation bytes after it.

#include <cstddef>
#include <string>
#include <string_view>

namespace baton::jinja {

/// The character at `offset`, which moves past it.
char32_t next_char(std::string_view text, std::size_t& offset);
/// The character before `offset`, which moves to its start.
char32_t previous_char(std::string_view text, std::size_t& offset);
std::size_t count_chars(std::string_view text);
std::string encode_char(char32_t c);

bool is_space(char32_t c);
bool is_line_break(char32_t c);
bool is_digit(char32_t c);
/// Exact for ASCII. Beyond it, anything outside the main blocks of symbols counts.
bool is_letter(char32_t c);
/// Whether `repr` leaves it as it is. Unassigned characters count.
bool is_printable(char32_t c);

/// For Latin, Greek, Cyrillic and Armenian letters.
char32_t to_upper(char32_t c);
char32_t to_lower(char32_t c);
inline bool is_upper(char32_t c) { return to_lower(c) != c; }
inline bool is_lower(char32_t c) { return to_upper(c) != c || c == U'ß'; }

}  // namespace baton::jinja
