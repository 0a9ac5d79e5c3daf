#include "jinja/unicode.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/text.h"
#include "jinja/budget.h"

namespace baton::jinja {
namespace {

struct CharRange {
  char32_t first;
  char32_t last;
};

constexpr auto kSpaces = std::to_array<CharRange>({{0x9, 0xd},
                                                   {0x1c, 0x20},
                                                   {0x85, 0x85},
                                                   {0xa0, 0xa0},
                                                   {0x1680, 0x1680},
                                                   {0x2000, 0x200a},
                                                   {0x2028, 0x2029},
                                                   {0x202f, 0x202f},
                                                   {0x205f, 0x205f},
                                                   {0x3000, 0x3000}});
constexpr auto kLineBreaks =
    std::to_array<CharRange>({{0xa, 0xd}, {0x1c, 0x1e}, {0x85, 0x85}, {0x2028, 0x2029}});
constexpr auto kUnprintable = std::to_array<CharRange>(
    {{0, 0x1f},          {0x7f, 0xa0},     {0xad, 0xad},     {0x600, 0x605},     {0x61c, 0x61c},
     {0x6dd, 0x6dd},     {0x70f, 0x70f},   {0x1680, 0x1680}, {0x180e, 0x180e},   {0x2000, 0x200f},
     {0x2028, 0x202f},   {0x205f, 0x206f}, {0x3000, 0x3000}, {0xd800, 0xf8ff},   {0xfdd0, 0xfdef},
     {0xfeff, 0xfeff},   {0xfff0, 0xfffb}, {0xfffe, 0xffff}, {0x1d173, 0x1d17a}, {0x323b0, 0xe00ff},
     {0xe01f0, 0x10ffff}});
constexpr auto kNotLetters = std::to_array<CharRange>({{0, 0x40},
                                                       {0x5b, 0x60},
                                                       {0x7b, 0xbf},
                                                       {0xd7, 0xd7},
                                                       {0xf7, 0xf7},
                                                       {0x300, 0x36f},
                                                       {0x2000, 0x2bff},
                                                       {0x2e00, 0x3004},
                                                       {0x3008, 0x3030},
                                                       {0xd800, 0xf8ff},
                                                       {0xfe00, 0xfe6f},
                                                       {0xfeff, 0xff20},
                                                       {0xffe0, 0xffff},
                                                       {0x1f000, 0x1ffff},
                                                       {0xe0000, 0x10ffff}});

/// Capitals, every `stride` characters, whose small letters are `shift` further on.
struct CaseRange {
  char32_t first;
  char32_t last;
  int shift;
  unsigned stride = 1;

  bool holds(char32_t c) const { return c >= first && c <= last && (c - first) % stride == 0; }
};

constexpr auto kCapitals = std::to_array<CaseRange>(
    {{0xc0, 0xd6, 32},     {0xd8, 0xde, 32},     {0x100, 0x12e, 1, 2},   {0x132, 0x136, 1, 2},
     {0x139, 0x147, 1, 2}, {0x14a, 0x176, 1, 2}, {0x178, 0x178, -121},   {0x179, 0x17d, 1, 2},
     {0x1a0, 0x1a4, 1, 2}, {0x1af, 0x1af, 1},    {0x1cd, 0x1db, 1, 2},   {0x1de, 0x1ee, 1, 2},
     {0x1f8, 0x21e, 1, 2}, {0x386, 0x386, 38},   {0x388, 0x38a, 37},     {0x38c, 0x38c, 64},
     {0x38e, 0x38f, 63},   {0x391, 0x3a1, 32},   {0x3a3, 0x3ab, 32},     {0x400, 0x40f, 80},
     {0x410, 0x42f, 32},   {0x460, 0x480, 1, 2}, {0x48a, 0x4be, 1, 2},   {0x4c1, 0x4cd, 1, 2},
     {0x4d0, 0x52e, 1, 2}, {0x531, 0x556, 48},   {0x1e00, 0x1e94, 1, 2}, {0x1ea0, 0x1efe, 1, 2},
     {0xff21, 0xff3a, 32}});

bool in_ranges(std::span<const CharRange> ranges, char32_t c) {
  for (const CharRange& range : ranges)
    if (c <= range.last) return c >= range.first;
  return false;
}

}  // namespace

char32_t next_char(std::string_view text, std::size_t& offset) {
  const std::size_t begin = offset++;
  while (offset < text.size() && is_continuation(text[offset])) ++offset;
  const std::size_t length = offset - begin;
  spend(1 + length / 8);
  char32_t c = static_cast<unsigned char>(text[begin]);
  if (length == 1 && c < 0x80) return c;
  if (length == 1 || length > 4 || c < 0xc0) return 0xfffd;
  c &= 0x7fU >> length;
  for (std::size_t i = begin + 1; i < offset; ++i) c = c << 6 | (text[i] & 0x3f);
  return c;
}

char32_t previous_char(std::string_view text, std::size_t& offset) {
  const std::size_t end = offset--;
  while (offset > 0 && is_continuation(text[offset])) --offset;
  std::size_t at = offset;
  return next_char(text.substr(0, end), at);
}

std::size_t count_chars(std::string_view text) {
  if (text.empty()) return 0;
  spend(1 + text.size() / 16);
  return text.size() - std::ranges::count_if(text.substr(1), is_continuation);
}

std::string encode_char(char32_t c) {
  if (c > 0x10ffff) reject("there is no character {:#x}", static_cast<unsigned>(c));
  if (c < 0x80) return {static_cast<char>(c)};
  if (c >= 0xd800 && c < 0xe000) c = 0xfffd;
  const int tail = c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
  std::string bytes{static_cast<char>(0xff80U >> tail | c >> (6 * tail))};
  for (int i = tail - 1; i >= 0; --i) bytes += static_cast<char>(0x80 | (c >> (6 * i) & 0x3f));
  return bytes;
}

bool is_space(char32_t c) { return in_ranges(kSpaces, c); }
bool is_line_break(char32_t c) { return in_ranges(kLineBreaks, c); }
bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }
bool is_letter(char32_t c) { return !in_ranges(kNotLetters, c); }
bool is_printable(char32_t c) { return !in_ranges(kUnprintable, c); }

char32_t to_upper(char32_t c) {
  if (c < 0x80) return c >= 'a' && c <= 'z' ? c - 32 : c;
  if (c == U'ς') return U'Σ';
  spend(2);
  for (const CaseRange& range : kCapitals)
    if (range.holds(c - range.shift)) return c - range.shift;
  return c;
}

char32_t to_lower(char32_t c) {
  if (c < 0x80) return c >= 'A' && c <= 'Z' ? c + 32 : c;
  spend(2);
  for (const CaseRange& range : kCapitals)
    if (range.holds(c)) return c + range.shift;
  return c;
}

}  // namespace baton::jinja
