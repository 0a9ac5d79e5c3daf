#include "grammar/recognizer.h"

#include <algorithm>
#include <bit>
#include <unordered_set>
#include <utility>

#include "base/fail.h"

namespace baton {
namespace {

/// For one token, in items handled: a few tenths of a second.
constexpr std::size_t kMostWork = std::size_t{1} << 23;
/// What making a set costs beside its items, in the same unit.
constexpr std::size_t kWorkPerSet = 8;
/// States and moves are kept for reuse up to this size.
constexpr std::size_t kCachedBytes = std::size_t{8} << 20;
constexpr std::size_t kMostLiveBytes = std::size_t{32} << 20;

[[noreturn]] void refuse_ambiguity() {
  fail(ErrorKind::kInvalidArgument,
       "the grammar is too ambiguous: the output so far has too many readings; let its "
       "alternatives start differently");
}

}  // namespace

std::uint32_t Recognizer::Sets::number(Items items) {
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
  items.shrink_to_fit();
  const auto [found, is_new] = numbers_.try_emplace(std::move(items), by_number_.size());
  if (is_new) {
    by_number_.push_back(&found->first);
    bytes_ += 96 + (found->first.size() * sizeof(Item));
  }
  return found->second;
}

Recognizer::Recognizer(Gbnf grammar) : grammar_(std::move(grammar)), moves_(kBytes, kDead) {}

Recognizer::State Recognizer::start() { return close({{Gbnf::kRoot, 0}}); }

Recognizer::State Recognizer::find_move(State state, std::uint8_t byte) {
  // The bytes around this one that match the same items make the same move.
  int first = 0;
  int last = kBytes - 1;
  Items advanced;
  spend(states_[state].size() / 4);
  for (const Item item : states_[state]) {
    const Gbnf::Symbol& symbol = grammar_.symbols[item.place];
    if (symbol.kind != Gbnf::Kind::kByte) continue;
    if (byte < symbol.low) {
      last = std::min(last, symbol.low - 1);
    } else if (byte > symbol.high) {
      first = std::max(first, symbol.high + 1);
    } else {
      first = std::max<int>(first, symbol.low);
      last = std::min<int>(last, symbol.high);
      advanced.push_back({item.place + 1, item.callers});
    }
  }
  const State next = close(std::move(advanced));
  std::fill_n(&moves_[(state * kBytes) + first], last - first + 1, next);
  return next;
}

Recognizer::State Recognizer::after_token(State state, llama_token token) {
  Items advanced;
  for (const Item item : states_[state]) {
    const Gbnf::Symbol& symbol = grammar_.symbols[item.place];
    if (symbol.kind ==
        (std::cmp_equal(symbol.id, token) ? Gbnf::Kind::kToken : Gbnf::Kind::kOtherToken))
      advanced.push_back({item.place + 1, item.callers});
  }
  return close(std::move(advanced));
}

Recognizer::State Recognizer::unite(State one, State other) {
  if (one == kDead || other == kDead) return std::max(one, other);
  Items both = states_[one];
  both.insert(both.end(), states_[other].begin(), states_[other].end());
  return state_of(std::move(both));
}

bool Recognizer::may_end(State state) const {
  return state != kDead && states_[state].front().place == Gbnf::kEnd;
}

std::vector<Gbnf::Symbol> Recognizer::awaited_tokens(State state) const {
  std::vector<Gbnf::Symbol> awaited;
  for (const Item item : states_[state]) {
    const Gbnf::Symbol& symbol = grammar_.symbols[item.place];
    if (symbol.kind == Gbnf::Kind::kToken || symbol.kind == Gbnf::Kind::kOtherToken)
      awaited.push_back(symbol);
  }
  return awaited;
}

Recognizer::State Recognizer::close(Items pending) {
  if (pending.empty()) return kDead;
  std::unordered_set<std::uint64_t> seen;
  Items waiting;
  Calls calls;
  while (!pending.empty()) {
    Item item = pending.back();
    pending.pop_back();
    // Each set of callers is resumed once, whichever rule has ended.
    const bool has_ended = grammar_.ends_rule(item.place);
    if (has_ended) item.place = ~Gbnf::Place{0};
    spend(1);
    if (!seen.insert(std::bit_cast<std::uint64_t>(item)).second) continue;
    if (has_ended) {
      pending.insert(pending.end(), callers_[item.callers].begin(), callers_[item.callers].end());
    } else if (grammar_.symbols[item.place].kind != Gbnf::Kind::kRule) {
      waiting.push_back(item);
    } else if (call(item, calls)) {
      pending.push_back({item.place + 1, item.callers});
    }
  }
  predict(std::move(calls), waiting);
  return state_of(std::move(waiting));
}

bool Recognizer::call(Item item, Calls& calls) {
  const std::uint32_t id = grammar_.symbols[item.place].id;
  Items& callers = calls[{grammar_.rules[id].rank, id}];
  if (grammar_.ends_rule(item.place + 1)) {
    // A tail call returns straight to its caller's callers, so repetition deepens no stack.
    spend(callers_[item.callers].size());
    callers.insert(callers.end(), callers_[item.callers].begin(), callers_[item.callers].end());
  } else {
    callers.push_back({item.place + 1, item.callers});
  }
  return grammar_.rules[id].is_nullable;
}

void Recognizer::predict(Calls calls, Items& waiting) {
  // By falling rank, so that all of a rule's callers are known when its turn comes.
  while (!calls.empty()) {
    auto next = calls.extract(std::prev(calls.end()));
    const std::uint32_t id = next.key().second;
    spend(kWorkPerSet + next.mapped().size());
    const std::uint32_t callers = callers_.number(std::move(next.mapped()));
    if (grammar_.rules[id].count == 0) expand(id);
    for (Gbnf::Place place : grammar_.alternatives(grammar_.rules[id])) {
      // Where an alternative matches nothing, the callers have gone on already.
      for (; !grammar_.ends_rule(place); ++place) {
        spend(1);
        const Gbnf::Symbol& symbol = grammar_.symbols[place];
        if (symbol.kind != Gbnf::Kind::kRule) {
          waiting.push_back({place, callers});
          break;
        }
        if (symbol.id == id || !call({place, callers}, calls)) break;
      }
    }
  }
}

void Recognizer::expand(std::uint32_t rule) {
  const std::size_t before = grammar_.bytes();
  grammar_.expand(rule);
  spend((grammar_.bytes() - before) / 16);
  expanded_bytes_ += grammar_.bytes() - before;
  if (expanded_bytes_ > kMostLiveBytes) refuse_ambiguity();
}

Recognizer::State Recognizer::state_of(Items items) {
  spend(kWorkPerSet + items.size());
  const State state = states_.number(std::move(items));
  if (state * kBytes == moves_.size()) {
    moves_.resize(moves_.size() + kBytes, kUnknown);
    spend(kBytes / 4);
  }
  return state;
}

bool Recognizer::has_been_cheap() const { return earlier_work_ + work_ <= kMostWork; }

Recognizer::State Recognizer::start_token(State state) {
  earlier_work_ += std::exchange(work_, 0);
  if (bytes() < kCachedBytes + (2 * bytes_after_collection_)) return state;
  state = collect_garbage(state);
  bytes_after_collection_ = bytes();
  if (bytes() > kMostLiveBytes) refuse_ambiguity();
  return state;
}

Recognizer::State Recognizer::collect_garbage(State kept) {
  const Sets old_states = std::exchange(states_, {});
  const Sets old_callers = std::exchange(callers_, {});
  moves_ = std::vector(kBytes, kDead);
  // A set refers only to earlier ones. At first a new number just marks a set as live.
  std::vector<std::uint32_t> numbers(old_callers.size());
  const auto mark = [&](const Items& items) {
    for (const Item item : items) numbers[item.callers] = item.callers;
  };
  const auto renumbered = [&](Items items) {
    for (Item& item : items) item.callers = numbers[item.callers];
    return items;
  };
  mark(old_states[kept]);
  for (std::uint32_t set = numbers.size() - 1; set > 0; --set) {
    if (numbers[set] != 0) mark(old_callers[set]);
  }
  for (std::uint32_t set = 1; set < numbers.size(); ++set) {
    if (numbers[set] != 0) numbers[set] = callers_.number(renumbered(old_callers[set]));
  }
  return state_of(renumbered(old_states[kept]));
}

void Recognizer::spend(std::size_t work) {
  work_ += work;
  if (work_ > kMostWork) refuse_ambiguity();
}

std::size_t Recognizer::bytes() const {
  return callers_.bytes() + states_.bytes() + (moves_.size() * sizeof(State));
}

}  // namespace baton
