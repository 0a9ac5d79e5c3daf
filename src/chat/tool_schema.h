#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "baton/chat.h"

namespace baton {

/// A tool, with its schema read.
struct ToolSchema {
  struct Parameter {
    std::string name;
    Json schema;
    bool is_required = false;
    /// JSON Schema's names of the types that it may have, with "number" for integers too.
    std::set<std::string> types;

    bool may_be_text() const { return types.contains("string"); }
  };

  /// Throws `kInvalidArgument` for a name that no format can carry, or parameters that are no
  /// JSON object.
  explicit ToolSchema(const Tool& tool);

  /// Null if the schema does not declare it.
  const Parameter* find(std::string_view key) const;

  std::string name;
  std::string description;
  Json schema;
  std::vector<Parameter> parameters;
};

/// Throws `kInvalidArgument` for a bad tool, or two of one name.
std::vector<ToolSchema> read_tools(const std::vector<Tool>& tools);

/// The JSON for a value that was written between tags: the text itself, unless it reads as a value
/// of a type that the parameter, if there is one, may have.
std::string tagged_to_json(std::string_view text, const ToolSchema::Parameter* parameter);

/// The JSON for arguments in `ArgumentSyntax::kBareKeys`.
std::string bare_keys_to_json(std::string_view text);

}  // namespace baton
