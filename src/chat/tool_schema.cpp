#include "chat/tool_schema.h"

#include <algorithm>

#include "base/fail.h"

namespace baton {
namespace {

constexpr std::size_t kMostTools = 2048;
constexpr std::size_t kLongestToolName = 200;
/// The subschemas that are visited to find one parameter's types. References may form cycles.
constexpr int kMostSubschemas = 64;

const std::set<std::string> kEveryType = {"null", "boolean", "number", "string", "array", "object"};

const Json& member_of(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

/// The schema that a local reference leads to, else the schema itself.
const Json& followed(const Json* schema, const Json& document) {
  const Json& reference = member_of(*schema, "$ref");
  if (!reference.is_string()) return *schema;
  try {
    return document.at(Json::json_pointer(reference.get<std::string>().substr(1)));
  } catch (const std::exception&) {
    return *schema;
  }
}

void add_types(const Json& start, const Json& document, int& budget, std::set<std::string>& types) {
  if (--budget < 0) return;
  const Json& schema = followed(&start, document);
  // A single value iterates as a list of one, and null as none.
  for (const Json& type : member_of(schema, "type")) {
    if (type.is_string()) types.insert(type == "integer" ? "number" : type.get<std::string>());
  }
  for (const Json& value : member_of(schema, "enum")) types.insert(value.type_name());
  if (schema.contains("const")) types.insert(schema["const"].type_name());
  for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
    for (const Json& branch : member_of(schema, keyword))
      add_types(branch, document, budget, types);
  }
}

void add_keys(const Json& schema, std::set<std::string>& keys) {
  if (!schema.is_structured()) return;
  if (const Json& properties = member_of(schema, "properties"); properties.is_object()) {
    for (const auto& [key, value] : properties.items()) keys.insert(key);
  }
  for (const Json& part : schema) add_keys(part, keys);
}

}  // namespace

ToolSchema::ToolSchema(const Tool& tool)
    : name(tool.name),
      description(tool.description),
      schema(parse_json(
          tool.parameters.empty() ? R"({"type": "object", "properties": {}})" : tool.parameters,
          "a tool's parameters")) {
  const auto is_marker = [](unsigned char c) {
    return c <= ' ' || std::string_view(R"("\<>[]{})").find(c) != std::string_view::npos;
  };
  if (name.empty() || name.size() > kLongestToolName || std::ranges::any_of(name, is_marker)) {
    fail(
        ErrorKind::kInvalidArgument,
        "'{:.80}' cannot be a tool's name: use up to {} characters, and no space, quote or bracket",
        name, kLongestToolName);
  }
  if (!schema.is_object())
    fail(ErrorKind::kInvalidArgument, "the parameters of the tool '{}' must be an object", name);

  add_keys(schema, keys);
  const Json& root = followed(&schema, schema);
  std::set<Json> required;
  for (const Json& key : member_of(root, "required")) {
    if (key.is_string()) required.insert(key);
  }
  const Json& properties = member_of(root, "properties");
  if (!properties.is_object()) return;
  for (const auto& [key, value] : properties.items()) {
    std::set<std::string> types;
    int budget = kMostSubschemas;
    add_types(value, schema, budget, types);
    parameters.push_back({key, followed(&value, schema), required.contains(key),
                          types.empty() ? kEveryType : types});
  }
}

std::vector<ToolSchema> read_tools(const std::vector<Tool>& tools) {
  check_range("the number of tools", tools.size(), 0, kMostTools);
  std::set<std::string_view> names;
  for (const Tool& tool : tools) {
    if (!names.insert(tool.name).second)
      fail(ErrorKind::kInvalidArgument, "two tools are named '{:.80}'", tool.name);
  }
  return {tools.begin(), tools.end()};
}

}  // namespace baton
