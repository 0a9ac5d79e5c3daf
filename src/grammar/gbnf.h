#pragma once

#include <llama.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace baton {

/// A GBNF grammar as plain rules over bytes and tokens. Groups, repetitions and classes have become
/// rules, and a class matches only well-formed UTF-8.
///
/// One form is added to llama.cpp's GBNF. `&(comma a b? c* {1,5})` matches the members after the
/// first item in any order, with that item between them: `a` once, `b` at most once, and `c` any
/// number of times. There is at least one member in all, or as many as the braces say.
struct Gbnf {
  /// An index into `symbols`.
  using Place = std::uint32_t;

  enum class Kind : std::uint8_t { kEndOfText, kEndOfRule, kRule, kByte, kToken, kOtherToken };

  struct Symbol {
    Kind kind = Kind::kEndOfRule;
    /// The range of a `kByte`, with both ends.
    std::uint8_t low = 0;
    std::uint8_t high = 0;
    /// The rule or the token.
    std::uint32_t id = 0;
  };

  struct Rule {
    /// Its part of `starts`.
    std::uint32_t first = 0;
    std::uint32_t count = 0;
    /// Greater than that of every other rule that it can start with.
    std::uint32_t rank = 0;
    bool is_nullable = false;
    /// Its entry in `progress`, if it is of a permutation. Its `count` is then 0 until `expand`.
    std::uint32_t progress = 0;
  };

  /// Members in any order. Its rules, which would be exponentially many, are made as the text
  /// reaches them.
  struct Permutation {
    struct Member {
      Symbol symbol;
      bool is_required = false;
      bool repeats = false;
    };

    Symbol separator;
    std::vector<Member> members;
    std::size_t least = 1;
    std::optional<std::size_t> most;
    /// The rule for all of it, and one that has the rank of those that start with the separator.
    std::uint32_t whole = 0;
    std::uint32_t rest = 0;
  };

  /// What a permutation has matched before one of its rules.
  struct Progress {
    std::uint32_t permutation = 0;
    std::uint32_t written = 0;
    /// The required members that have not been written.
    std::uint32_t missing = 0;
    /// The last member, and the entry for those before it.
    std::uint32_t member = 0;
    std::uint32_t earlier = 0;
  };

  /// The whole text is the symbol at `kRoot`, and then the one at `kEnd`.
  static constexpr Place kRoot = 0;
  static constexpr Place kEnd = 1;

  std::span<const Place> alternatives(const Rule& rule) const {
    return std::span(starts).subspan(rule.first, rule.count);
  }
  bool ends_rule(Place place) const { return symbols[place].kind == Kind::kEndOfRule; }

  Symbol declare(Rule rule);
  /// Replaces any earlier alternatives.
  void define(std::uint32_t rule, std::span<const std::vector<Symbol>> sequences);
  /// Defines a permutation's rule.
  void expand(std::uint32_t rule);
  /// About the memory that it holds.
  std::size_t bytes() const;

  /// Each alternative ends with a `kEndOfRule`.
  std::vector<Symbol> symbols;
  std::vector<Place> starts;
  std::vector<Rule> rules;
  std::vector<Permutation> permutations;
  std::vector<Progress> progress;
};

inline constexpr std::size_t kMaxGbnfBytes = std::size_t{2} << 20;

/// Throws `kInvalidArgument`, naming the line or the rule, for a grammar that is malformed, too
/// large or left-recursive.
Gbnf parse_gbnf(std::string_view text, const llama_vocab& vocabulary);

}  // namespace baton
