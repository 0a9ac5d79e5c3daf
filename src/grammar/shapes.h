#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "grammar/keywords.h"
#include "grammar/numbers.h"

namespace baton::schema {

/// Schemas that must all hold.
using Conjunction = std::vector<Node>;

/// Schemas that must not hold: the owner's `not`, or all but one of its `oneOf`.
struct Exclusion {
  Node owner = nullptr;
  /// The branch of `oneOf` that is taken. Nothing for `not`.
  std::optional<std::size_t> taken;
  auto operator<=>(const Exclusion&) const = default;
};

/// One way to meet a conjunction, with references followed and one branch of each union taken.
struct Way {
  Types types = kAnyType;
  /// The schemas whose own assertions must hold.
  std::vector<Node> nodes;
  std::vector<Exclusion> exclusions;
  auto operator<=>(const Way&) const = default;
};

/// A way, with what its nodes say put together. It covers at least the values that meet them.
struct Shape : Way {
  Types constrained = 0;
  /// If it has `enum` or `const`: the values, by a text that is the same for equal ones.
  std::optional<std::map<std::string, const Json*>> literals;
  Interval interval;
  Count length;
  Count items;
  Count properties;
  std::set<std::string> required;
  /// Properties that are left out so as to meet an exclusion.
  std::set<std::string> banned;

  /// False only if the value cannot meet it.
  bool may_admit(const std::string& identity, const Json& value) const;
  /// The nodes that have the keyword, each with its value.
  std::vector<std::pair<Node, const Json*>> all(std::string_view name) const;
};

/// Brings schemas into the form of a union of shapes. What it returns lives as long as it does.
class Shapes {
 public:
  explicit Shapes(Document& document) : document_(document) {}

  Document& document() { return document_; }

  std::vector<Way> ways_of(const Conjunction& conjunction);
  const std::vector<Shape>& of(const Conjunction& conjunction);
  Shape shape_of(const Way& way);
  const Assertions& assertions(Node node);

  /// Names the shape's keywords that no grammar enforces.
  void name_unenforceable(const Shape& shape);

  /// The schemas for the value of a property. With `kSurely`, no more than do apply, and with
  /// `kMaybe`, no fewer, except under a pattern that is infeasible.
  Conjunction of_property(const Shape& shape, const std::string& name, Match match);
  /// The schemas for an array's item.
  Conjunction of_item(const Shape& shape, std::size_t index);

 private:
  const std::vector<Way>& expand(Node node, int depth);
  std::vector<Way> product(Node place, const std::vector<Way>& first,
                           const std::vector<Way>& second);
  std::vector<Way> union_of(Node node, std::string_view name, int depth);
  void read_literals(Shape& shape, Node node);

  Document& document_;
  std::map<Node, Assertions> assertions_;
  /// Nothing while the node is being expanded.
  std::map<Node, std::optional<std::vector<Way>>> ways_;
  std::map<Conjunction, std::vector<Shape>> shapes_;
};

/// Names the keyword in each of the shape's nodes that has it.
void name_all(Document& document, const Shape& shape, std::string_view name);

/// The same for values that JSON Schema calls equal, such as 1 and 1.0.
std::string identity_of(const Json& value);

long double number_of(const Json& value);

}  // namespace baton::schema
