#pragma once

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

  std::string name;
  std::string description;
  Json schema;
  std::vector<Parameter> parameters;
  /// The properties that it declares anywhere, also in branches and inner objects.
  std::set<std::string> keys;
};

/// Throws `kInvalidArgument` for a bad tool, or two of one name.
std::vector<ToolSchema> read_tools(const std::vector<Tool>& tools);

}  // namespace baton
