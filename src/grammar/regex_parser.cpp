#include "grammar/regex_parser.h"

#include <optional>
#include <string>
#include <utility>

#include "grammar/automaton.h"

namespace baton::schema {
namespace {

CharClass just(const CharSet& set) { return {set, set}; }
CharClass negated(const CharClass& set) { return {~set.maybe, ~set.surely}; }

std::optional<CharClass> shorthand_class(char32_t letter) {
  const CharSet digits{{'0', '9'}};
  const CharSet word{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  const CharSet blanks{{'\t', '\r'}, {' ', ' '}};
  switch (letter) {
    case 'd':
      // The blocks that hold the digits of other scripts.
      return CharClass{digits, digits | CharSet{{0x660, 0x1C59},
                                                {0xA620, 0xABF9},
                                                {0xFF10, 0xFF19},
                                                {0x104A0, 0x1EFFF},
                                                {0x1FBF0, 0x1FBF9}}};
    case 'w':
      return CharClass{word, word | CharSet{{0xAA, kLastCharacter}}};
    case 's':
      return CharClass{blanks,
                       blanks | CharSet{{0x1C, 0x1F}, {0x2000, 0x200A}} |
                           CharSet::of(U"\x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000\xFEFF")};
    default:
      return std::nullopt;
  }
}

class RegexParser {
 public:
  explicit RegexParser(std::string_view pattern) : text_(characters_of(pattern)) {}

  Regex parse() {
    Regex regex = choice(0);
    require(at_ == text_.size());
    return regex;
  }

 private:
  using Kind = Regex::Kind;

  static void require(bool holds) {
    if (!holds) throw Infeasible();
  }

  bool sees(std::u32string_view wanted) const {
    return std::u32string_view(text_).substr(at_).starts_with(wanted);
  }

  bool take(std::u32string_view wanted) {
    if (!sees(wanted)) return false;
    at_ += wanted.size();
    return true;
  }

  char32_t next() {
    require(at_ < text_.size());
    return text_[at_++];
  }

  Regex choice(int depth) {
    require(depth < 64);
    Regex options{Kind::kChoice};
    do {
      Regex& sequence = options.parts.emplace_back();
      while (at_ < text_.size() && !sees(U"|") && !sees(U")"))
        sequence.parts.push_back(repeated(atom(depth)));
    } while (take(U"|"));
    if (options.parts.size() == 1) return std::move(options.parts.front());
    return options;
  }

  std::optional<std::int64_t> number() {
    std::optional<std::int64_t> value;
    while (at_ < text_.size() && text_[at_] >= '0' && text_[at_] <= '9') {
      value = (value.value_or(0) * 10) + (next() - '0');
      require(value < (1 << 30));
    }
    return value;
  }

  std::optional<Count> quantifier() {
    if (take(U"*")) return Count{};
    if (take(U"+")) return Count{1};
    if (take(U"?")) return Count{0, 1};
    require(!sees(U"{,"));
    const std::size_t start = at_;
    if (const auto least = take(U"{") ? number() : std::nullopt) {
      const Count count{*least, take(U",") ? number().value_or(Count::kAny) : *least};
      require(!count.is_empty());
      if (take(U"}")) return count;
    }
    at_ = start;
    return std::nullopt;
  }

  Regex repeated(Regex item) {
    const std::optional<Count> count = quantifier();
    if (!count) return item;
    // A lazy repeat matches the same texts.
    take(U"?");
    Regex result{.kind = Kind::kRepeat, .count = *count};
    result.parts.push_back(std::move(item));
    return result;
  }

  Regex atom(int depth) {
    require(!quantifier());
    if (take(U"^") || take(U"\\A")) return {Kind::kStart};
    if (take(U"$") || take(U"\\Z") || take(U"\\z")) return {Kind::kEnd};
    if (take(U"(")) return group(depth);
    if (take(U"[")) return {Kind::kClass, {}, bracketed()};
    if (take(U"."))
      return {Kind::kClass, {}, {~CharSet::of(U"\n\r\x2028\x2029"), ~CharSet::of(U"\n")}};
    if (const auto set = shorthand()) return {Kind::kClass, {}, *set};
    const char32_t single = character();
    return {Kind::kClass, {}, just({{single, single}})};
  }

  Regex group(int depth) {
    Regex result;
    if (take(U"?=")) {
      result.kind = Kind::kAhead;
    } else if (take(U"?!")) {
      result.kind = Kind::kNotAhead;
    } else if (take(U"?<") || take(U"?P<")) {
      require(!sees(U"=") && !sees(U"!"));
      while (!take(U">")) next();
    } else {
      take(U"?:");
    }
    result.parts.push_back(choice(depth + 1));
    require(take(U")"));
    return result;
  }

  std::optional<CharClass> shorthand() {
    if (!sees(U"\\") || at_ + 1 == text_.size()) return std::nullopt;
    const char32_t letter = text_[at_ + 1];
    const std::optional<CharClass> set = shorthand_class(letter | 0x20);
    if (!set) return std::nullopt;
    at_ += 2;
    return letter >= 'a' ? *set : negated(*set);
  }

  char32_t hexadecimal(int digits) {
    char32_t value = 0;
    for (; digits > 0; --digits) {
      const char32_t c = next();
      const std::size_t digit =
          std::u32string_view(U"0123456789abcdef").find(c >= 'A' ? c | 0x20 : c);
      require(digit < 16);
      value = (value * 16) + static_cast<char32_t>(digit);
    }
    // Dialects differ on whether two surrogates make one character.
    require(value < 0xD800 || value > 0xDFFF);
    return value;
  }

  char32_t character() {
    if (!take(U"\\")) return next();
    if (take(U"x")) return hexadecimal(2);
    if (take(U"u")) return hexadecimal(4);
    const char32_t c = next();
    if (const std::size_t i = std::u32string_view(U"tnvfr").find(c); i < 5) return '\t' + i;
    if (c == '0' && !number()) return 0;
    require(!CharSet{{'0', '9'}, {'A', 'Z'}, {'a', 'z'}}.has(c));
    return c;
  }

  CharClass bracketed() {
    const bool is_negated = take(U"^");
    require(!sees(U"]"));
    std::vector<CharSet::Range> ranges;
    CharClass all;
    std::u32string letters;
    while (!take(U"]")) {
      require(!sees(U"[:") && !sees(U"&&"));
      if (const auto set = shorthand()) {
        all = {all.surely | set->surely, all.maybe | set->maybe};
        // As in `[\s\S]`, which is everything, whatever `\s` is.
        if (letters.find(text_[at_ - 1] ^ 0x20) != std::u32string::npos) all = just(CharSet::all());
        letters += text_[at_ - 1];
        continue;
      }
      const char32_t first = character();
      const char32_t last = !sees(U"-]") && take(U"-") ? character() : first;
      require(first <= last);
      ranges.emplace_back(first, last);
    }
    const CharSet listed(std::move(ranges));
    all = {all.surely | listed, all.maybe | listed};
    return is_negated ? negated(all) : all;
  }

  std::u32string text_;
  std::size_t at_ = 0;
};

}  // namespace

Regex parse_regex(std::string_view pattern) {
  constexpr std::size_t kMaxPatternBytes = std::size_t{16} << 10;
  if (pattern.size() > kMaxPatternBytes) throw Infeasible();
  return RegexParser(pattern).parse();
}

}  // namespace baton::schema
