#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

/// True for a byte of a UTF-8 character that is not its first.
constexpr bool is_continuation(int byte) { return (byte & 0xC0) == 0x80; }

/// The length of the unfinished UTF-8 character that `bytes` ends in, or 0.
std::size_t unfinished_utf8_tail(std::string_view bytes);

/// Replaces each broken sequence with U+FFFD, as the Unicode standard recommends.
std::string valid_utf8(std::string_view bytes);

/// Valid UTF-8 on one line, with control characters spelled as `\xNN`.
std::string printable(std::string_view text);

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
/// With `to` in place of each `from`, which must not be empty.
std::string replaced(std::string_view text, std::string_view from, std::string_view to);

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// The pieces between separators, trimmed. Empty ones are kept.
std::vector<std::string> split_trimmed(std::string_view text, char separator);

/// The value of a decimal integer that makes up all of `text`.
std::optional<std::int64_t> parse_integer(std::string_view text);

/// A size as people write it: `8G`, `8GiB`, `1.5 GB`, `800m`. Every unit is a power of 1,024.
std::optional<std::uint64_t> parse_bytes(std::string_view text);

/// Such as "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);

}  // namespace baton
