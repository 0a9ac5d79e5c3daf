#pragma once

// Between tags, the string "42" and the number 42 look alike. A tool's schema tells them apart.

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "chat/formats.h"

namespace baton {

struct TaggedValue {
  std::string key;
  /// Whether it is a string, if its markers say so.
  std::optional<bool> is_text;
  std::string text;
  /// What it has in tags of their own, instead of a text.
  std::vector<TaggedValue> members;
};

/// True if the schema has several kinds of object, so that one argument's type may depend on
/// another.
bool has_union_of_arguments(const Json& schema);

/// Whether the argument is a string, if its schema alone decides that.
std::optional<bool> is_text_argument(const Json& schema, const std::string& key);

/// The JSON of one argument, and that of the object whose members are all of them. A value that
/// does not fit the schema is read as well as it can be.
std::string argument_json(const TaggedValue& argument, const Json& schema,
                          const CallFormat& format);
std::string arguments_json(const TaggedValue& all, const Json& schema, const CallFormat& format);

}  // namespace baton
