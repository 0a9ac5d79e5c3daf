#pragma once

#include <optional>
#include <string>
#include <vector>

#include "grammar/shapes.h"

/// Each of these names the keywords that it does not enforce.
namespace baton::schema {

/// An expression for the shape's strings. Empty if there are none.
std::string strings_of(Document& document, const Shape& shape, bool has_python);

/// An expression for the shape's numbers. Empty if there are none.
std::string numbers_of(Document& document, const Shape& shape);

/// The texts that the shape's strings stand for, as the names of properties. Throws `Infeasible`.
Automaton texts_of(Document& document, const Shape& shape, Effort& effort);

/// The values of the shape's `enum` or `const` that meet its other keywords.
std::map<std::string, const Json*> literals_of(Shapes& shapes, const Shape& shape);

}  // namespace baton::schema
