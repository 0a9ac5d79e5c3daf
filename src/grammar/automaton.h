#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "grammar/char_set.h"
#include "grammar/compose.h"

/// Patterns, formats, lengths and numeric bounds all become deterministic automata. Those can be
/// intersected, and as a grammar they have one reading for each text.
namespace baton::schema {

/// Thrown where a keyword cannot be enforced, or not at a fair price. The keyword is then named.
struct Infeasible : std::exception {};

/// The steps that a construction may still take.
struct Effort {
  std::int64_t left = Count::kAny;

  void spend(std::size_t steps) {
    left -= static_cast<std::int64_t>(steps);
    if (left < 0) throw Infeasible();
  }
};

struct Automaton {
  struct Edge {
    char32_t first = 0;
    char32_t last = 0;
    int to = 0;
    auto operator<=>(const Edge&) const = default;
  };

  struct State {
    bool accepts = false;
    /// In order.
    std::vector<Edge> edges;
    /// How often its edges to itself are taken. Only `with_length` sets it, and only
    /// `add_automaton` reads it.
    Count loops;
  };

  /// The first is the start, and each leads to acceptance. None if it accepts nothing.
  std::vector<State> states;

  static Automaton of_any_text();
  static Automaton of_texts(const std::vector<std::string>& texts, Effort& effort);

  bool empty() const { return states.empty(); }
  bool accepts(std::string_view text) const;
};

/// Drops the states that lead nowhere, and merges those that are plainly alike.
Automaton tidied(Automaton automaton);

/// The automaton whose states are the keys that can be reached from `start`. `visit(key, edge)`
/// calls `edge(first, last, next_key)` in the order of the characters, and says if `key` accepts.
template <typename Key, typename Visit>
Automaton explore(const Key& start, Effort& effort, const Visit& visit) {
  std::map<Key, int> numbers{{start, 0}};
  std::vector<const Key*> keys{&numbers.begin()->first};
  Automaton automaton;
  while (automaton.states.size() < keys.size()) {
    Automaton::State state;
    const auto edge = [&](char32_t first, char32_t last, const Key& next) {
      effort.spend(8);
      const auto [place, is_new] = numbers.try_emplace(next, keys.size());
      if (is_new) keys.push_back(&place->first);
      state.edges.push_back({first, last, place->second});
    };
    state.accepts = visit(*keys[automaton.states.size()], edge);
    automaton.states.push_back(std::move(state));
  }
  return automaton;
}

/// Splits the characters at `cuts`, into ranges that have no surrogates.
std::vector<CharSet::Range> ranges_between(std::vector<char32_t> cuts);

enum class Combination { kBoth, kEither, kFirstOnly };

Automaton combine(const Automaton& first, Combination how, const Automaton& second, Effort& effort);

/// The automaton's texts of that length. With `counts_loops`, a last loop is counted rather than
/// unrolled, and the result is only fit for `add_automaton`.
Automaton with_length(const Automaton& automaton, Count length, bool counts_loops, Effort& effort);

/// About how long its rules are.
std::size_t bytes_of(const Automaton& automaton);

/// An expression for the texts of an automaton that is not empty. `spell` gives a name, a literal
/// or a class for one character of a set.
std::string add_automaton(GrammarRules& rules, const Automaton& automaton,
                          const std::function<std::string(const CharSet&)>& spell);

}  // namespace baton::schema
