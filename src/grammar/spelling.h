#pragma once

#include <string>
#include <vector>

#include "base/types.h"
#include "grammar/notation.h"
#include "grammar/shapes.h"

namespace baton::schema {

/// The expressions for scalars and keys in one notation and role.
class Spelling {
 public:
  /// The arguments must outlive it.
  Spelling(Document& document, const Notation& notation, Role role)
      : document_(document), notation_(notation), role_(role) {}

  const Notation& notation() const { return notation_; }
  /// The containers here have tags around their members.
  bool has_tags() const {
    return role_ == Role::kArguments ||
           (role_ == Role::kTagged && !present(notation_.tags).item_key.empty());
  }
  /// The role of the values in the containers here.
  Role inner_role() const { return has_tags() ? Role::kTagged : Role::kInline; }

  /// The texts that stand for a value, but not for a string between tags.
  std::vector<std::string> texts_of(const Json& value) const;
  /// Empty if the shape has none. Names the keywords that it does not enforce.
  std::string strings(const Shape& shape) const;

  std::string key(const std::string& name) const;
  /// The keys that can be written without being declared.
  Automaton possible_keys(bool has_declared) const;
  /// `keys` must not be empty. Throws `Infeasible`.
  std::string keys(const Automaton& keys) const;
  bool has_bare_keys() const { return has_tags() || !notation_.quote.empty(); }

 private:
  Document& document_;
  const Notation& notation_;
  Role role_;
};

/// Names the keywords that a string without escapes is not held to.
void name_string_keywords(Document& document, const Shape& shape);

/// An expression for the texts of an automaton, as they are.
std::string plain_texts(GrammarRules& rules, const Automaton& texts);

}  // namespace baton::schema
