#include "grammar/automaton.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

namespace baton::schema {
namespace {

using Edge = Automaton::Edge;
using State = Automaton::State;

constexpr int kNoState = -1;

int step(const Automaton& automaton, int state, char32_t character) {
  if (state == kNoState) return kNoState;
  const std::vector<Edge>& edges = automaton.states[state].edges;
  const auto found = std::ranges::lower_bound(edges, character, {}, &Edge::last);
  return found != edges.end() && found->first <= character ? found->to : kNoState;
}

int start_of(const Automaton& automaton) { return automaton.empty() ? kNoState : 0; }

bool ends_at(const Automaton& automaton, int state) {
  return state != kNoState && automaton.states[state].accepts;
}

std::vector<int> states_in_post_order(const Automaton& automaton) {
  return post_order(automaton.states.size(), [&](int state) {
    std::vector<int> targets;
    for (const Edge& edge : automaton.states[state].edges) targets.push_back(edge.to);
    return targets;
  });
}

std::vector<bool> live_states(const Automaton& automaton) {
  std::vector<std::vector<int>> sources(automaton.states.size());
  std::vector<int> waiting;
  for (int state = 0; std::cmp_less(state, sources.size()); ++state) {
    for (const Edge& edge : automaton.states[state].edges) sources[edge.to].push_back(state);
    if (automaton.states[state].accepts) waiting.push_back(state);
  }
  std::vector<bool> is_live(sources.size());
  while (!waiting.empty()) {
    const int state = waiting.back();
    waiting.pop_back();
    if (!is_live[state])
      waiting.insert(waiting.end(), sources[state].begin(), sources[state].end());
    is_live[state] = true;
  }
  return is_live;
}

/// Edges to `kNoState` are dropped, and neighbours with one target are joined.
std::vector<Edge> redirected(const std::vector<Edge>& edges, const std::vector<int>& targets) {
  std::vector<Edge> result;
  for (const Edge& edge : edges) {
    const int to = targets[edge.to];
    if (to == kNoState) continue;
    if (!result.empty() && result.back().to == to && result.back().last + 1 == edge.first) {
      result.back().last = edge.last;
    } else {
      result.push_back({edge.first, edge.last, to});
    }
  }
  return result;
}

bool is_last_loop(const Automaton& automaton, int state) {
  const std::vector<Edge>& edges = automaton.states[state].edges;
  return !edges.empty() && std::ranges::count(edges, state, &Edge::to) == std::ssize(edges);
}

}  // namespace

Automaton Automaton::of_any_text() {
  return {{State{true, {{0, 0xD7FF, 0}, {0xE000, kLastCharacter, 0}}}}};
}

Automaton Automaton::of_texts(const std::vector<std::string>& texts, Effort& effort) {
  std::set<std::u32string> sorted;
  for (const std::string& text : texts) {
    effort.spend(8 * (text.size() + 1));
    sorted.insert(characters_of(text));
  }
  Automaton tree{{State{}}};
  for (const std::u32string& text : sorted) {
    int state = 0;
    for (const char32_t character : text) {
      if (step(tree, state, character) == kNoState) {
        tree.states[state].edges.push_back(
            {character, character, static_cast<int>(tree.states.size())});
        tree.states.emplace_back();
      }
      state = step(tree, state, character);
    }
    tree.states[state].accepts = true;
  }
  return tidied(std::move(tree));
}

bool Automaton::accepts(std::string_view text) const {
  int state = start_of(*this);
  for (const char32_t character : characters_of(text)) state = step(*this, state, character);
  return ends_at(*this, state);
}

Automaton tidied(Automaton automaton) {
  constexpr int kItself = -2;
  const std::vector<bool> is_live = live_states(automaton);
  if (automaton.empty() || !is_live[0]) return {};
  // The state that stands in for each.
  std::vector<int> twins(is_live.size());
  for (int state = 0; std::cmp_less(state, twins.size()); ++state)
    twins[state] = is_live[state] ? state : kNoState;
  std::map<std::tuple<bool, std::vector<Edge>, std::int64_t, std::int64_t>, int> seen;
  std::vector<int> kept;
  for (const int number : states_in_post_order(automaton)) {
    if (!is_live[number]) continue;
    const State& state = automaton.states[number];
    twins[number] = kItself;
    const auto [place, is_new] = seen.try_emplace(
        {state.accepts, redirected(state.edges, twins), state.loops.least, state.loops.most},
        number);
    twins[number] = number == 0 ? 0 : place->second;
    if (twins[number] == number) kept.push_back(number);
  }
  std::ranges::reverse(kept);
  std::vector<int> numbers(twins.size(), kNoState);
  for (int i = 0; std::cmp_less(i, kept.size()); ++i) numbers[kept[i]] = i;
  for (int& twin : twins) twin = twin == kNoState ? kNoState : numbers[twin];
  Automaton result;
  for (const int number : kept) {
    const State& state = automaton.states[number];
    result.states.push_back({state.accepts, redirected(state.edges, twins), state.loops});
  }
  return result;
}

std::vector<CharSet::Range> ranges_between(std::vector<char32_t> cuts) {
  cuts.insert(cuts.end(), {0, 0xD800, 0xE000, kLastCharacter + 1});
  std::ranges::sort(cuts);
  std::vector<CharSet::Range> ranges;
  for (std::size_t i = 1; i < cuts.size(); ++i) {
    if (cuts[i] > cuts[i - 1] && cuts[i - 1] != 0xD800)
      ranges.emplace_back(cuts[i - 1], cuts[i] - 1);
  }
  return ranges;
}

Automaton combine(const Automaton& first, Combination how, const Automaton& second,
                  Effort& effort) {
  const auto visit = [&](const std::pair<int, int>& key, const auto& edge) {
    std::vector<char32_t> cuts;
    const auto cut = [&](const Automaton& automaton, int state) {
      if (state == kNoState) return;
      for (const Edge& own : automaton.states[state].edges)
        cuts.insert(cuts.end(), {own.first, own.last + 1});
    };
    cut(first, key.first);
    cut(second, key.second);
    effort.spend(cuts.size());
    for (const auto& [low, high] : ranges_between(std::move(cuts))) {
      const std::pair next(step(first, key.first, low), step(second, key.second, low));
      const bool goes_on = next.first != kNoState
                               ? how != Combination::kBoth || next.second != kNoState
                               : how == Combination::kEither && next.second != kNoState;
      if (goes_on) edge(low, high, next);
    }
    const bool in_first = ends_at(first, key.first);
    const bool in_second = ends_at(second, key.second);
    if (how == Combination::kEither) return in_first || in_second;
    return in_first && in_second == (how == Combination::kBoth);
  };
  return tidied(explore(std::pair(start_of(first), start_of(second)), effort, visit));
}

Automaton with_length(const Automaton& automaton, Count length, bool counts_loops, Effort& effort) {
  if (automaton.empty() || length.is_empty()) return {};
  if (length == Count{}) return automaton;
  std::vector<Count> loops;
  const auto visit = [&](const std::pair<int, std::int64_t>& key, const auto& edge) {
    const auto [number, read] = key;
    const State& state = automaton.states[number];
    const bool is_counted = counts_loops && is_last_loop(automaton, number);
    loops.push_back(is_counted ? length.after(read) : Count{});
    // With no upper bound, the count stops at the lower one.
    const bool stays = is_counted || (length.most == Count::kAny && read == length.least);
    for (const Edge& own : state.edges) {
      if (read < length.most) edge(own.first, own.last, {own.to, stays ? read : read + 1});
    }
    return state.accepts && (is_counted || length.has(read));
  };
  Automaton result = explore(std::pair<int, std::int64_t>(0, 0), effort, visit);
  for (std::size_t i = 0; i < loops.size(); ++i) result.states[i].loops = loops[i];
  return tidied(std::move(result));
}

std::size_t bytes_of(const Automaton& automaton) {
  std::size_t bytes = 0;
  for (const State& state : automaton.states) {
    std::set<int> targets;
    for (const Edge& edge : state.edges) targets.insert(edge.to);
    bytes += 10 + (12 * targets.size()) + state.edges.size();
    if (state.loops != Count{}) bytes += 200;
  }
  return bytes;
}

std::string add_automaton(GrammarRules& rules, const Automaton& automaton,
                          const std::function<std::string(const CharSet&)>& spell) {
  const auto body = [&](int number, const NameOf& name_of) {
    const State& state = automaton.states[number];
    std::map<int, std::vector<CharSet::Range>> by_target;
    for (const Edge& edge : state.edges) by_target[edge.to].emplace_back(edge.first, edge.last);
    std::string loop;
    std::vector<std::string> exits;
    for (const auto& [target, ranges] : by_target) {
      const std::string character = spell(CharSet(ranges));
      if (target == number) {
        loop = repeat(rules, character, state.loops);
      } else {
        exits.push_back(in_turn({character, name_of(target)}));
      }
    }
    if (exits.empty()) return loop;
    if (state.accepts) exits.emplace_back();
    if (loop.empty()) return either(exits);
    return loop + " (" + either(exits) + ")";
  };
  return add_graph(rules, "s", states_in_post_order(automaton), body);
}

}  // namespace baton::schema
