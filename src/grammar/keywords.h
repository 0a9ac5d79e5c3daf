#pragma once

#include <string_view>
#include <vector>

#include "grammar/document.h"

namespace baton::schema {

/// A set of the kinds of JSON value. A "number" is an integer or a fraction.
using Types = unsigned;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16,
                       kArray = 32, kObject = 64;
inline constexpr Types kNumber = kInteger | kFraction;
inline constexpr Types kAnyType = 127;

Types type_of(const Json& value);

/// What a schema says itself, apart from `$ref`, `allOf`, `anyOf`, `oneOf` and `not`.
struct Assertions {
  Types allowed = kAnyType;
  /// The types that its keywords other than `type`, `enum` and `const` are about.
  Types constrained = 0;
  bool has_literals = false;
  /// The schema's keywords that no grammar enforces, each with the types that it is about.
  std::vector<std::pair<std::string_view, Types>> unenforceable;
  /// The schema's keywords about arrays and objects, each with its types.
  std::vector<std::pair<std::string_view, Types>> structural;

  bool says_nothing() const { return allowed == kAnyType && constrained == 0 && !has_literals; }
};

/// Refuses a node that is no schema, or in which a keyword has the wrong kind of value.
Assertions read_assertions(Document& document, Node node);

}  // namespace baton::schema
