#pragma once

#include <functional>

#include "grammar/containers.h"
#include "grammar/spelling.h"

/// Reads the keywords about arrays and objects. Each names those that it does not enforce.
namespace baton::schema {

/// Has a schema compiled, later, and gives its number.
using Enlist = std::function<ValueId(const Conjunction&)>;

/// The matcher keeps an item for each property that may come next.
inline constexpr std::size_t kMaxProperties = 2000;

ArrayPlan plan_array(Shapes& shapes, const Shape& shape, const Spelling& spelling,
                     const Enlist& enlist);
ObjectPlan plan_object(Shapes& shapes, const Shape& shape, const Spelling& spelling,
                       const Enlist& enlist);

}  // namespace baton::schema
