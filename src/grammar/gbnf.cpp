#include "grammar/gbnf.h"

#include <array>

namespace baton {

Gbnf::Symbol Gbnf::declare(Rule rule) {
  rules.push_back(rule);
  return {.kind = Kind::kRule, .id = static_cast<std::uint32_t>(rules.size() - 1)};
}

void Gbnf::define(std::uint32_t rule, std::span<const std::vector<Symbol>> sequences) {
  rules[rule].first = starts.size();
  rules[rule].count = sequences.size();
  for (const std::vector<Symbol>& sequence : sequences) {
    starts.push_back(symbols.size());
    symbols.insert(symbols.end(), sequence.begin(), sequence.end());
    symbols.emplace_back();
  }
}

void Gbnf::expand(std::uint32_t rule) {
  const std::uint32_t entry = rules[rule].progress;
  const Progress before = progress[entry];
  const Permutation& permutation = permutations[before.permutation];
  std::vector<bool> is_used(permutation.members.size());
  for (Progress past = before; past.written > 0; past = progress[past.earlier])
    is_used[past.member] = true;

  // The count no longer matters, so a member that repeats leads back to this rule.
  const bool loops = before.written >= permutation.least && !permutation.most;
  std::vector<std::vector<Symbol>> choices;
  for (std::uint32_t i = 0; i < is_used.size(); ++i) {
    const Permutation::Member& member = permutation.members[i];
    const Progress after{before.permutation, before.written + 1,
                         before.missing - (member.is_required ? 1 : 0), i, entry};
    if (is_used[i] && !member.repeats) continue;
    if (permutation.most && after.written + after.missing > *permutation.most) continue;
    Symbol rest{.kind = Kind::kRule, .id = rule};
    if (!member.repeats || !loops) {
      rest = declare({.rank = rules[permutation.rest].rank,
                      .is_nullable = after.missing == 0 && after.written >= permutation.least,
                      .progress = static_cast<std::uint32_t>(progress.size())});
      progress.push_back(after);
    }
    choices.push_back({member.symbol, rest});
  }
  // No byte lies in this range.
  if (choices.empty()) return define(rule, std::array{std::vector<Symbol>{{Kind::kByte, 1, 0}}});
  if (before.written == 0) return define(rule, choices);
  const Symbol next = declare({.rank = rules[permutation.whole].rank});
  define(next.id, choices);
  define(rule, std::array{std::vector{permutation.separator, next}});
}

std::size_t Gbnf::bytes() const {
  return std::span(symbols).size_bytes() + std::span(starts).size_bytes() +
         std::span(rules).size_bytes() + std::span(progress).size_bytes();
}

}  // namespace baton
