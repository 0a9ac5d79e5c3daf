#include "grammar/char_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/text.h"

namespace baton::schema {
namespace {

std::string spelled(char32_t character, std::string_view special) {
  const auto code = static_cast<std::uint32_t>(character);
  if (code > 0xFFFF) return fmt::format("\\U{:08X}", code);
  if (code > 0xFF) return fmt::format("\\u{:04X}", code);
  const auto c = static_cast<char>(code);
  const bool is_plain = code >= 0x20 && code < 0x7F && special.find(c) == std::string_view::npos;
  return is_plain ? std::string{c} : fmt::format("\\x{:02X}", code);
}

}  // namespace

CharSet::CharSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  const auto append = [&](char32_t first, char32_t last) {
    if (first > last) return;
    if (ranges_.empty() || first > ranges_.back().second + 1) ranges_.emplace_back(first, last);
    ranges_.back().second = std::max(ranges_.back().second, last);
  };
  for (const auto& [first, last] : ranges) append(first, std::min<char32_t>(last, 0xD7FF));
  for (const auto& [first, last] : ranges)
    append(std::max<char32_t>(first, 0xE000), std::min(last, kLastCharacter));
}

CharSet CharSet::of(std::u32string_view characters) {
  std::vector<Range> ranges;
  for (const char32_t character : characters) ranges.emplace_back(character, character);
  return CharSet(std::move(ranges));
}

bool CharSet::has(char32_t character) const {
  const auto found = std::ranges::lower_bound(ranges_, character, {}, &Range::second);
  return found != ranges_.end() && found->first <= character;
}

CharSet CharSet::operator~() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const auto& [first, last] : ranges_) {
    if (first > next) gaps.emplace_back(next, first - 1);
    next = last + 1;
  }
  gaps.emplace_back(next, kLastCharacter);
  return CharSet(std::move(gaps));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

std::string CharSet::gbnf() const {
  if (ranges_.size() == 1 && ranges_[0].first == ranges_[0].second)
    return '"' + spelled(ranges_[0].first, "\"\\") + '"';
  constexpr std::string_view kSpecial = "\\[]^-";
  std::string text = "[";
  for (const auto& [first, last] : ranges_) {
    text += spelled(first, kSpecial);
    if (last > first + 1) text += '-';
    if (last > first) text += spelled(last, kSpecial);
  }
  return text + ']';
}

std::u32string characters_of(std::string_view utf8) {
  std::u32string characters;
  for (const unsigned char byte : valid_utf8(utf8)) {
    const int ones = std::countl_one(byte);
    if (ones != 1) characters += U'\0';
    characters.back() = (characters.back() << 6) | (byte & (0x7FU >> ones));
  }
  return characters;
}

}  // namespace baton::schema
