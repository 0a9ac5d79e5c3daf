#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "grammar/char_set.h"
#include "grammar/gbnf.h"

namespace baton {

/// Turns what a GBNF text says into plain rules.
class GbnfBuilder {
 public:
  using Symbol = Gbnf::Symbol;
  using Sequence = std::vector<Symbol>;

  /// The first rule that is declared is the root.
  GbnfBuilder();

  /// A new rule, which errors call by `name`. That must outlive the builder.
  Symbol declare(std::string_view name);
  /// Replaces any earlier definition.
  void define(Symbol rule, std::span<const Sequence> alternatives) {
    grammar_.define(rule.id, alternatives);
  }
  bool is_defined(Symbol rule) const { return grammar_.rules[rule.id].count > 0; }

  /// Any one of the characters.
  Symbol one_of(const schema::CharSet& characters);
  /// From `least` to `most` of the item. `name` is that of the rule that it stands in.
  Symbol repeat(Sequence item, std::size_t least, std::optional<std::size_t> most,
                std::string_view name);
  Symbol permute(Gbnf::Permutation permutation, std::string_view name);

  std::size_t symbols() const { return grammar_.symbols.size(); }

  /// Throws `kInvalidArgument` for a rule that is undefined or left-recursive.
  Gbnf finish() &&;

 private:
  Symbol add(std::string_view name, std::span<const Sequence> alternatives);
  void rank_from(std::uint32_t first, std::vector<bool>& is_open, std::uint32_t& ranked);
  [[noreturn]] void refuse(std::uint32_t rule, std::string_view problem) const;

  Gbnf grammar_;
  std::vector<std::string_view> names_;
};

}  // namespace baton
