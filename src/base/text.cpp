#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace baton {
namespace {

/// How the character at the start of some bytes looks.
struct Character {
  /// The bytes that fit so far; at least 1.
  std::size_t length = 1;
  enum class Kind { kWhole, kUnfinished, kBroken } kind = Kind::kWhole;
};

Character first_character(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {};
  if (lead < 0xC2 || lead > 0xF4) return {1, Character::Kind::kBroken};
  const std::size_t needed = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  int low = 0x80;
  int high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xF4) high = 0x8F;
  for (std::size_t i = 1; i < needed; ++i) {
    if (i == bytes.size()) return {i, Character::Kind::kUnfinished};
    const int byte = static_cast<unsigned char>(bytes[i]);
    if (byte < low || byte > high) return {i, Character::Kind::kBroken};
    low = 0x80;
    high = 0xBF;
  }
  return {needed, Character::Kind::kWhole};
}

}  // namespace

std::size_t unfinished_utf8_tail(std::string_view bytes) {
  for (std::size_t length = 1; length <= std::min<std::size_t>(3, bytes.size()); ++length) {
    const Character tail = first_character(bytes.substr(bytes.size() - length));
    if (tail.kind == Character::Kind::kUnfinished) return length;
  }
  return 0;
}

std::string valid_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const Character next = first_character(bytes);
    text += next.kind == Character::Kind::kWhole ? bytes.substr(0, next.length) : "\uFFFD";
    bytes.remove_prefix(next.length);
  }
  return text;
}

std::string printable(std::string_view text) {
  std::string line;
  for (const char c : valid_utf8(text)) {
    const auto byte = static_cast<unsigned char>(c);
    const bool c1_control = byte >= 0x80 && byte < 0xA0 && line.ends_with('\xC2');
    if (c1_control) line.pop_back();
    if (byte < 0x20 || byte == 0x7F || c1_control) {
      line += fmt::format("\\x{:02X}", byte);
    } else {
      line += c;
    }
  }
  return line;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string> split_trimmed(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    pieces.emplace_back(trim(text.substr(start, end - start)));
    start = end + 1;
  }
  return pieces;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  std::size_t at = 0;
  for (std::size_t found = 0; (found = text.find(from, at)) != std::string::npos;
       at = found + from.size()) {
    result.append(text, at, found - at).append(to);
  }
  return result.append(text, at);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const char* const begin = text.data();
  const auto [end, error] = std::from_chars(begin, begin + text.size(), value);
  if (error != std::errc() || end != begin + text.size()) return std::nullopt;
  return value;
}

std::optional<std::uint64_t> parse_bytes(std::string_view text) {
  text = trim(text);
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  std::string unit = lower_case(trim(text.substr(number.size())));
  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
  if (power > 0) unit.erase(0, unit.substr(1) == "ib" ? 2 : 1);

  std::string digits(number);
  const std::size_t point = std::min(digits.find('.'), digits.size());
  digits.erase(point, 1);
  const std::optional<std::int64_t> value = parse_integer(digits);
  if (!value || !(unit.empty() || unit == "b")) return std::nullopt;
  const double bytes = std::ldexp(static_cast<double>(*value), static_cast<int>(10 * power)) /
                       std::pow(10, digits.size() - point);
  return bytes < 0x1p63 ? std::optional(static_cast<std::uint64_t>(bytes)) : std::nullopt;
}

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    value /= 1024;
    if (value < 1024) return fmt::format("{:.1f} {}", value, unit);
  }
  return fmt::format("{:.1f} TiB", value / 1024);
}

}  // namespace baton
