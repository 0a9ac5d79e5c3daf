#include "grammar/regex.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "grammar/regex_parser.h"

namespace baton::schema {
namespace {

/// Thompson's construction, and the subset construction over it.
class Nondeterministic {
 public:
  Nondeterministic(const Regex& regex, bool is_anchored, Match match, Effort& effort)
      : match_(match), effort_(effort) {
    add({});
    start_ = build(regex, kFound);
    if (is_anchored) return;
    start_ = add({Kind::kChoice, {start_}});
    const int skip = add({Kind::kClass, {start_}, &anything_});
    nodes_[start_].next.push_back(skip);
  }

  Automaton determinize() {
    const auto visit = [&](const Subset& subset, const auto& edge) {
      const auto& [accepts, readers] = subset;
      std::vector<char32_t> cuts;
      for (const int reader : readers) {
        for (const auto& [first, last] : nodes_[reader].characters->ranges())
          cuts.insert(cuts.end(), {first, last + 1});
      }
      effort_.spend(cuts.size());
      for (const auto& [first, last] : ranges_between(std::move(cuts))) {
        effort_.spend(readers.size());
        std::vector<int> next;
        for (const int reader : readers) {
          if (nodes_[reader].characters->has(first)) next.push_back(nodes_[reader].next.front());
        }
        if (!next.empty()) edge(first, last, closure(next, false));
      }
      return accepts;
    };
    return tidied(explore(closure({start_}, true), effort_, visit));
  }

 private:
  using Kind = Regex::Kind;
  /// Whether the text may end here, and the nodes that wait for a character.
  using Subset = std::pair<bool, std::vector<int>>;

  /// The node that is reached once the pattern has been found. It reads whatever follows.
  static constexpr int kFound = 0;

  struct Node {
    Kind kind = Kind::kClass;
    std::vector<int> next{kFound};
    const CharSet* characters = nullptr;
  };

  int add(Node node) {
    effort_.spend(16);
    if (node.characters == nullptr) node.characters = &anything_;
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  /// The node from which `regex` is read, and then what `next` reads.
  int build(const Regex& regex, int next) {
    effort_.spend(1);
    switch (regex.kind) {
      case Kind::kClass:
        return add({Kind::kClass,
                    {next},
                    match_ == Match::kSurely ? &regex.characters.surely : &regex.characters.maybe});
      case Kind::kSequence:
        for (std::size_t i = regex.parts.size(); i > 0; --i) next = build(regex.parts[i - 1], next);
        return next;
      case Kind::kChoice: {
        std::vector<int> starts;
        starts.reserve(regex.parts.size());
        for (const Regex& part : regex.parts) starts.push_back(build(part, next));
        return add({Kind::kChoice, std::move(starts)});
      }
      case Kind::kRepeat:
        return build_repeat(regex.parts.front(), regex.count, next);
      case Kind::kStart:
        return add({Kind::kStart, {next}});
      case Kind::kEnd: {
        const int end = add({Kind::kEnd, {next}});
        if (match_ == Match::kSurely) return end;
        // Python's `$` also matches before a last line feed.
        return add({Kind::kChoice, {end, add({Kind::kClass, {end}, &line_feed_})}});
      }
      default:
        throw Infeasible();
    }
  }

  int build_repeat(const Regex& item, Count count, int next) {
    int start = next;
    if (count.most == Count::kAny) {
      start = add({Kind::kChoice, {next}});
      const int again = build(item, start);
      nodes_[start].next.push_back(again);
    } else {
      for (std::int64_t i = count.least; i < count.most; ++i)
        start = add({Kind::kChoice, {next, build(item, start)}});
    }
    for (std::int64_t i = 0; i < count.least; ++i) start = build(item, start);
    return start;
  }

  Subset closure(const std::vector<int>& from, bool is_at_start) {
    visits_.resize(2 * nodes_.size());
    ++round_;
    Subset subset;
    std::vector<std::pair<int, bool>> waiting;
    waiting.reserve(from.size());
    for (const int number : from) waiting.emplace_back(number, false);
    while (!waiting.empty()) {
      const auto [number, has_ended] = waiting.back();
      waiting.pop_back();
      effort_.spend(1);
      if (std::exchange(visits_[(2 * number) + (has_ended ? 1 : 0)], round_) == round_) continue;
      const Node& node = nodes_[number];
      if (number == kFound && !has_ended) return {true, {kFound}};
      subset.first |= number == kFound;
      if (node.kind == Kind::kClass) {
        if (!has_ended) subset.second.push_back(number);
      } else if (node.kind != Kind::kStart || is_at_start) {
        for (const int next : node.next)
          waiting.emplace_back(next, has_ended || node.kind == Kind::kEnd);
      }
    }
    std::ranges::sort(subset.second);
    return subset;
  }

  const CharSet anything_ = CharSet::all();
  const CharSet line_feed_ = CharSet::of(U"\n");
  Match match_;
  Effort& effort_;
  std::vector<Node> nodes_;
  int start_ = 0;
  /// The last closure that met each node, before and after a `$`.
  std::vector<int> visits_;
  int round_ = 0;
};

}  // namespace

Automaton compile_regex(std::string_view pattern, Match match, Effort& effort) {
  using Kind = Regex::Kind;
  effort.spend(16 * pattern.size());
  Regex regex = parse_regex(pattern);
  const bool is_anchored = regex.kind == Kind::kSequence && !regex.parts.empty() &&
                           regex.parts.front().kind == Kind::kStart;
  // A lookahead at the start is one more condition on the whole text.
  std::vector<Regex> conditions;
  for (std::size_t i = 1; is_anchored && i < regex.parts.size(); ++i) {
    if (regex.parts[i].kind != Kind::kAhead && regex.parts[i].kind != Kind::kNotAhead) break;
    conditions.push_back(std::exchange(regex.parts[i], {}));
  }
  Automaton result = Nondeterministic(regex, is_anchored, match, effort).determinize();
  const Match opposite = match == Match::kSurely ? Match::kMaybe : Match::kSurely;
  for (const Regex& condition : conditions) {
    const bool is_wanted = condition.kind == Kind::kAhead;
    Nondeterministic ahead(condition.parts.front(), true, is_wanted ? match : opposite, effort);
    result = combine(result, is_wanted ? Combination::kBoth : Combination::kFirstOnly,
                     ahead.determinize(), effort);
  }
  return result;
}

}  // namespace baton::schema
