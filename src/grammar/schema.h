#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "grammar/notation.h"
#include "grammar/rules.h"

namespace baton {

struct SchemaRule {
  /// The rule that matches one value, with no white space before or after it. Arguments in tags
  /// have no rule, and an empty name, if there can be none.
  std::string name;
  /// Each like "uniqueItems at #/properties/tags".
  std::vector<std::string> unenforced;
};

/// Compiles a JSON Schema. Whatever the rule matches is valid under it, but for the keywords that
/// are named as unenforced. The reverse does not hold: numbers have few digits, for instance.
///
/// `schema` is `document` or a part of it; references resolve against `document`. Throws
/// `kInvalidArgument`, naming the place, for a malformed or unsatisfiable schema, a remote or
/// dangling `$ref`, or a schema past the limits. `rules` stays usable after that.
SchemaRule add_schema(GrammarRules& rules, const Json& schema, const Json& document,
                      const schema::Notation& notation = {});

}  // namespace baton
