#pragma once

#include "grammar/shapes.h"

namespace baton::schema {

/// Narrows the shape so that none of its values meets a schema that it excludes. Where that cannot
/// be shown, the `oneOf` or `not` is named.
void apply_exclusions(Shapes& shapes, Shape& shape);

}  // namespace baton::schema
