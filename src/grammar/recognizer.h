#pragma once

// Follows a text through a grammar in polynomial time, however ambiguous that is.
//
// It is Earley's recognizer, with the stacks kept as a graph. An item is a place in a rule, and the
// set of items to go on with when that rule ends. All the items that call a rule at one byte share
// one such set. Equal sets get the same number, so states recur, as they do inside a string, and a
// table of the moves found so far serves most bytes.

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "grammar/gbnf.h"

namespace baton {

/// For one thread. A move throws `kInvalidArgument` if the present token has used up its work.
class Recognizer {
 public:
  using State = std::uint32_t;
  /// No text goes on from here.
  static constexpr State kDead = 0;

  explicit Recognizer(Gbnf grammar);

  State start();
  State after_byte(State state, std::uint8_t byte) {
    const State known = moves_[(std::size_t{state} * kBytes) + byte];
    return known != kUnknown ? known : find_move(state, byte);
  }
  /// By the symbols that name a token, and not by its bytes.
  State after_token(State state, llama_token token);
  /// Goes on wherever one of the two does.
  State unite(State one, State other);

  bool may_end(State state) const;
  /// The symbols that name a token and may come next.
  std::vector<Gbnf::Symbol> awaited_tokens(State state) const;

  /// Renews the allowance of work, and may forget all other states. Returns this one's new number.
  State start_token(State state);
  /// Whether all its work so far is within one allowance.
  bool has_been_cheap() const;

 private:
  static constexpr std::size_t kBytes = 256;
  static constexpr State kUnknown = ~State{0};

  struct Item {
    Gbnf::Place place;
    /// The number of a set in `callers_`.
    std::uint32_t callers;
    auto operator<=>(const Item&) const = default;
  };
  using Items = std::vector<Item>;

  /// Numbers distinct sets from 0, which is the empty one.
  class Sets {
   public:
    Sets() { number({}); }
    std::uint32_t number(Items items);
    const Items& operator[](std::uint32_t number) const { return *by_number_[number]; }
    std::size_t size() const { return by_number_.size(); }
    /// About the memory that it holds.
    std::size_t bytes() const { return bytes_; }

   private:
    std::map<Items, std::uint32_t> numbers_;
    std::vector<const Items*> by_number_;
    std::size_t bytes_ = 0;
  };

  /// The items that call each rule, by its rank and id.
  using Calls = std::map<std::pair<std::uint32_t, std::uint32_t>, Items>;

  State find_move(State state, std::uint8_t byte);
  /// The state of all the items that wait for input, among those that follow from `pending`.
  State close(Items pending);
  /// Notes that the item calls a rule. True if that may match nothing.
  bool call(Item item, Calls& calls);
  void predict(Calls calls, Items& waiting);
  void expand(std::uint32_t rule);
  State state_of(Items items);
  State collect_garbage(State kept);
  void spend(std::size_t work);
  std::size_t bytes() const;

  Gbnf grammar_;
  Sets callers_;
  Sets states_;
  /// For each state and byte.
  std::vector<State> moves_;
  /// For the present token, and for those before.
  std::size_t work_ = 0;
  std::size_t earlier_work_ = 0;
  std::size_t bytes_after_collection_ = 0;
  /// What permutations have added to the grammar.
  std::size_t expanded_bytes_ = 0;
};

}  // namespace baton
