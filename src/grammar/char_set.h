#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton::schema {

inline constexpr char32_t kLastCharacter = 0x10FFFF;

/// A set of Unicode characters. It never holds a surrogate.
class CharSet {
 public:
  /// Both ends are included.
  using Range = std::pair<char32_t, char32_t>;

  CharSet() = default;
  explicit CharSet(std::vector<Range> ranges);
  CharSet(std::initializer_list<Range> ranges) : CharSet(std::vector(ranges)) {}

  static CharSet of(std::u32string_view characters);
  static CharSet all() { return {{0, kLastCharacter}}; }

  /// In order, and apart from one another.
  const std::vector<Range>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  bool has(char32_t character) const;

  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  CharSet operator-(const CharSet& other) const { return ~(~*this | other); }
  bool operator==(const CharSet&) const = default;

  /// A GBNF class or literal.
  std::string gbnf() const;

 private:
  std::vector<Range> ranges_;
};

std::u32string characters_of(std::string_view utf8);

}  // namespace baton::schema
