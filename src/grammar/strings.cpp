#include "grammar/strings.h"

#include <fmt/format.h>

#include <iterator>
#include <map>
#include <utility>

namespace baton::schema {
namespace {

/// An expression for the `digits` hexadecimal digits that, added to `base`, give one of `set`.
std::string hex_digits(GrammarRules& rules, const CharSet& set, char32_t base, int digits) {
  if (digits == 0) return "";
  const char32_t width = 1U << (4 * (digits - 1));
  if (set.ranges() == std::vector<CharSet::Range>{{base, base + (16 * width) - 1}})
    return rules.add("hex", fmt::format("[0-9A-Fa-f]{{{}}}", digits));
  std::map<std::string, std::u32string> digits_by_rest;
  for (char32_t digit = 0; digit < 16; ++digit) {
    const char32_t first = base + (digit * width);
    const CharSet part = set & CharSet{{first, first + width - 1}};
    if (part.empty()) continue;
    digits_by_rest[hex_digits(rules, part, first, digits - 1)] +=
        {U"0123456789abcdef"[digit], U"0123456789ABCDEF"[digit]};
  }
  std::vector<std::string> alternatives;
  alternatives.reserve(digits_by_rest.size());
  for (const auto& [rest, firsts] : digits_by_rest)
    alternatives.push_back(in_turn({CharSet::of(firsts).gbnf(), rest}));
  return rules.add("hex", either(alternatives));
}

/// A rule for what may follow a backslash. Empty if nothing may.
std::string escapes(GrammarRules& rules, const CharSet& set, bool has_python) {
  constexpr std::u32string_view kMeant = U"\"\\/\b\f\n\r\t";
  constexpr std::u32string_view kWritten = U"\"\\/bfnrt";
  std::vector<std::string> alternatives;
  std::u32string letters;
  for (std::size_t i = 0; i < kMeant.size(); ++i) {
    if (set.has(kMeant[i])) letters += kWritten[i];
  }
  if (has_python && set.has('\'')) letters += U'\'';
  if (!letters.empty()) alternatives.push_back(CharSet::of(letters).gbnf());
  // A set of many ranges has only its control characters in this form, which must be escaped.
  const CharSet coded = set & CharSet{{0, set.ranges().size() > 24 ? U'\x1F' : U'\xFFFF'}};
  if (!coded.empty()) alternatives.push_back("\"u\" " + hex_digits(rules, coded, 0, 4));
  if ((CharSet{{0x10000, kLastCharacter}} - set).empty()) {
    alternatives.push_back(rules.add(
        "pair", R"("u" [dD] [89abAB] [0-9A-Fa-f]{2} "\\u" [dD] [c-fC-F] [0-9A-Fa-f]{2})"));
  }
  if (const CharSet low = coded & CharSet{{0, 0xFF}}; has_python && !low.empty())
    alternatives.push_back("\"x\" " + hex_digits(rules, low, 0, 2));
  if (has_python && (CharSet{{0x10000, kLastCharacter}} - set).empty())
    alternatives.push_back(rules.add("wide", R"("U00" ("10" | "0" [1-9A-Fa-f]) [0-9A-Fa-f]{4})"));
  return named(rules, "escape", either(alternatives));
}

std::string quoted_character(GrammarRules& rules, const CharSet& set, char32_t quote,
                             bool has_python) {
  return rules.once(
      fmt::format("character {:c}{:d} {}", static_cast<char>(quote), has_python, set.gbnf()), [&] {
        const CharSet raw = set - CharSet{{0, 0x1F}, {quote, quote}, {'\\', '\\'}};
        // To leave out the needless escapes of printable ASCII lets most sets share the rest.
        const CharSet escaped = set == CharSet::all() ? set : set - (raw & CharSet{{0x20, 0x7F}});
        if (escaped.empty())
          return raw.ranges().size() > 1 ? rules.add("c", raw.gbnf()) : raw.gbnf();
        const std::string after =
            rules.once(fmt::format("escapes {:d} {}", has_python, escaped.gbnf()),
                       [&] { return escapes(rules, escaped, has_python); });
        std::vector<std::string> alternatives;
        if (!raw.empty()) alternatives.push_back(raw.gbnf());
        if (!after.empty()) alternatives.push_back(R"("\\" )" + after);
        return rules.add("c", either(alternatives));
      });
}

/// `inside` gives the expression between the quotes, from a way to spell one character of a set.
std::string quoted_string(GrammarRules& rules, bool has_python, const auto& inside) {
  std::vector<std::string> alternatives;
  for (const char quote : std::string_view(has_python ? "\"'" : "\"")) {
    const std::string mark = gbnf_literal({&quote, 1});
    const auto spell = [&](const CharSet& set) {
      return quoted_character(rules, set, quote, has_python);
    };
    alternatives.push_back(in_turn({mark, inside(spell), mark}));
  }
  return rules.add("string", either(alternatives));
}

}  // namespace

std::string in_quotes(const std::string& expression) {
  return in_turn({R"("\"")", expression, R"("\"")"});
}

std::string string_of_length(GrammarRules& rules, Count length, bool has_python) {
  return quoted_string(rules, has_python, [&](const auto& spell) {
    return repeat(rules, spell(CharSet::all()), length);
  });
}

std::string string_in(GrammarRules& rules, const Automaton& automaton, bool has_python) {
  constexpr std::size_t kMaxEdges = 1000;
  std::string key = has_python ? "Python string" : "string";
  for (const Automaton::State& state : automaton.states) {
    if (state.edges.size() > kMaxEdges) throw Infeasible();
    auto out = fmt::format_to(std::back_inserter(key), "\n{:d} {} {}", state.accepts,
                              state.loops.least, state.loops.most);
    for (const Automaton::Edge& edge : state.edges) {
      fmt::format_to(out, " {}-{}>{}", std::uint32_t{edge.first}, std::uint32_t{edge.last},
                     edge.to);
    }
  }
  return rules.once(key, [&] {
    if (!has_room(rules, bytes_of(automaton))) throw Infeasible();
    return quoted_string(rules, has_python,
                         [&](const auto& spell) { return add_automaton(rules, automaton, spell); });
  });
}

}  // namespace baton::schema
