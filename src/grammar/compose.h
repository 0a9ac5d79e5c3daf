#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "grammar/rules.h"

/// Ways to put GBNF together that keep it short, and leave the matcher few readings to follow.
/// An "expression" has no `|` outside parentheses, so it can stand in a sequence. It may be empty.
namespace baton::schema {

/// How many characters, items or properties.
struct Count {
  static constexpr std::int64_t kAny = std::numeric_limits<std::int64_t>::max();

  std::int64_t least = 0;
  std::int64_t most = kAny;

  bool is_empty() const { return least > most; }
  bool has(std::int64_t count) const { return least <= count && count <= most; }
  Count operator&(const Count& other) const {
    return {std::max(least, other.least), std::min(most, other.most)};
  }
  /// What is left after `used`.
  Count after(std::int64_t used) const {
    return {std::max<std::int64_t>(0, least - used), most == kAny ? kAny : most - used};
  }
  bool operator==(const Count&) const = default;
};

/// Expressions, one after another.
using Sequence = std::vector<std::string>;

std::string in_turn(const Sequence& parts);
/// A rule's body.
std::string either(const std::vector<std::string>& alternatives);
/// A rule for `body`, unless that is a name already, or empty.
std::string named(GrammarRules& rules, std::string_view hint, std::string body);

/// An expression for `count` copies, whose size grows with the count's logarithm.
std::string repeat(GrammarRules& rules, const std::string& item, Count count);

/// A body for any of the sequences, in which a common start is read once.
std::string factored(GrammarRules& rules, std::vector<Sequence> sequences);

/// An expression for any of the texts. Nothing if there are too many.
std::optional<std::string> any_text_of(GrammarRules& rules, std::vector<std::string> texts);

/// Whether to spend so many bytes on something that could be left out.
bool has_room(const GrammarRules& rules, std::size_t bytes);

/// The nodes that `successors` leads to from node 0, each after its successors but for cycles.
std::vector<int> post_order(std::size_t size,
                            const std::function<std::vector<int>(int)>& successors);

using NameOf = std::function<std::string(int)>;

/// Makes a rule for each node in `order`, and returns that of the last. `body` is told the names.
std::string add_graph(GrammarRules& rules, std::string_view hint, const std::vector<int>& order,
                      const std::function<std::string(int, const NameOf&)>& body);

}  // namespace baton::schema
