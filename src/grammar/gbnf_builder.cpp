#include "grammar/gbnf_builder.h"

#include <algorithm>
#include <array>

#include "base/fail.h"

namespace baton {
namespace {

/// Appends sequences of byte ranges that together match the UTF-8 of these characters.
void add_utf8_ranges(char32_t low, char32_t high, std::vector<GbnfBuilder::Sequence>& out) {
  const auto split_after = [&](char32_t last) {
    add_utf8_ranges(low, last, out);
    add_utf8_ranges(last + 1, high, out);
  };
  int continuations = 0;
  for (const char32_t longest : {U'\x7F', U'\x7FF', U'\xFFFF'}) {
    if (low <= longest && longest < high) return split_after(longest);
    if (longest < low) ++continuations;
  }
  // Once a byte varies, all those after it must take every value.
  for (int i = 1; i <= continuations; ++i) {
    const char32_t rest = (1U << (6 * i)) - 1;
    if ((low | rest) == (high | rest)) break;
    if ((low & rest) != 0) return split_after(low | rest);
    if ((high & rest) != rest) return split_after((high & ~rest) - 1);
  }
  constexpr std::array<unsigned, 4> kLeads = {0, 0xC0, 0xE0, 0xF0};
  GbnfBuilder::Sequence& bytes = out.emplace_back();
  for (int i = continuations; i >= 0; --i) {
    const auto byte_of = [&](char32_t character) -> std::uint8_t {
      const unsigned bits = character >> (6 * i);
      return i == continuations ? kLeads[i] | bits : 0x80 | (bits & 0x3F);
    };
    bytes.push_back({Gbnf::Kind::kByte, byte_of(low), byte_of(high)});
  }
}

}  // namespace

GbnfBuilder::GbnfBuilder() {
  grammar_.symbols = {{.kind = Gbnf::Kind::kRule, .id = 0}, {.kind = Gbnf::Kind::kEndOfText}};
}

GbnfBuilder::Symbol GbnfBuilder::declare(std::string_view name) {
  names_.push_back(name);
  return grammar_.declare({});
}

GbnfBuilder::Symbol GbnfBuilder::add(std::string_view name,
                                     std::span<const Sequence> alternatives) {
  if (alternatives.size() == 1 && alternatives[0].size() == 1) return alternatives[0][0];
  const Symbol rule = declare(name);
  define(rule, alternatives);
  return rule;
}

GbnfBuilder::Symbol GbnfBuilder::one_of(const schema::CharSet& characters) {
  if (characters.empty()) return {Gbnf::Kind::kByte, 1, 0};
  std::vector<Sequence> forms;
  for (const auto& [low, high] : characters.ranges()) add_utf8_ranges(low, high, forms);
  return add("", forms);
}

GbnfBuilder::Symbol GbnfBuilder::repeat(Sequence item, std::size_t least,
                                        std::optional<std::size_t> most, std::string_view name) {
  const Symbol once = add(name, std::array{std::move(item)});
  // Each optional copy refers to the next last, which costs the matcher no stack.
  Sequence rest;
  for (std::size_t i = least; i < most.value_or(least + 1); ++i) {
    const Symbol rule = declare(name);
    if (!most) rest = {rule};
    rest.insert(rest.begin(), once);
    define(rule, std::array{rest, Sequence()});
    rest = {rule};
  }
  rest.insert(rest.begin(), least, once);
  return add(name, std::array{std::move(rest)});
}

/// Until `finish`, its rules let every member repeat. That gives them their ranks.
GbnfBuilder::Symbol GbnfBuilder::permute(Gbnf::Permutation permutation, std::string_view name) {
  const Symbol whole = declare(name);
  const Symbol rest = declare(name);
  Gbnf::Progress start{.permutation = static_cast<std::uint32_t>(grammar_.permutations.size())};
  std::vector<Sequence> choices;
  for (const Gbnf::Permutation::Member& member : permutation.members) {
    choices.push_back({member.symbol, rest});
    if (member.is_required) ++start.missing;
  }
  define(whole, choices);
  define(rest, std::array{Sequence{permutation.separator, whole}, Sequence()});
  permutation.whole = whole.id;
  permutation.rest = rest.id;
  grammar_.rules[whole.id].progress = grammar_.progress.size();
  grammar_.progress.push_back(start);
  grammar_.permutations.push_back(std::move(permutation));
  return whole;
}

Gbnf GbnfBuilder::finish() && {
  std::vector<bool> is_open(names_.size());
  std::uint32_t ranked = 0;
  for (std::uint32_t rule = 0; rule < names_.size(); ++rule) {
    if (grammar_.rules[rule].count == 0) refuse(rule, "is not defined");
  }
  for (std::uint32_t rule = 0; rule < names_.size(); ++rule) {
    if (grammar_.rules[rule].rank == 0) rank_from(rule, is_open, ranked);
  }
  for (const Gbnf::Permutation& permutation : grammar_.permutations) {
    Gbnf::Rule& rule = grammar_.rules[permutation.whole];
    if (rule.is_nullable) refuse(permutation.whole, "has a member that can be empty");
    rule.count = 0;
  }
  return std::move(grammar_);
}

/// A depth-first search through what rules can start with. It keeps its own stack, since a chain of
/// rules may be as long as the grammar.
void GbnfBuilder::rank_from(std::uint32_t first, std::vector<bool>& is_open,
                            std::uint32_t& ranked) {
  struct Visit {
    std::uint32_t rule;
    std::uint32_t alternative = 0;
    std::uint32_t offset = 0;
  };
  for (std::vector<Visit> path = {{first}}; !path.empty();) {
    Visit& visit = path.back();
    Gbnf::Rule& rule = grammar_.rules[visit.rule];
    is_open[visit.rule] = true;
    if (visit.alternative == rule.count) {
      rule.rank = ++ranked;
      path.pop_back();
      continue;
    }
    const Gbnf::Place place = grammar_.alternatives(rule)[visit.alternative] + visit.offset;
    const Symbol symbol = grammar_.symbols[place];
    rule.is_nullable |= grammar_.ends_rule(place);
    // A rule that goes straight back to its start, as `("a"?)*` does, matches nothing more by that.
    const bool calls = symbol.kind == Gbnf::Kind::kRule &&
                       (symbol.id != visit.rule || !grammar_.ends_rule(place + 1));
    if (calls && grammar_.rules[symbol.id].rank == 0) {
      if (is_open[symbol.id]) refuse(symbol.id, "is left-recursive: it can start with itself");
      path.push_back({symbol.id});
    } else if (calls && grammar_.rules[symbol.id].is_nullable) {
      ++visit.offset;
    } else {
      visit = {visit.rule, visit.alternative + 1};
    }
  }
}

void GbnfBuilder::refuse(std::uint32_t rule, std::string_view problem) const {
  fail(ErrorKind::kInvalidArgument, "the grammar's rule '{}' {}", names_[rule].substr(0, 64),
       problem);
}

}  // namespace baton
