#include "chat/tool_schema.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "chat/formats.h"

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

const ToolSchema::Parameter* ToolSchema::find(std::string_view key) const {
  const auto found = std::ranges::find(parameters, key, &Parameter::name);
  return found == parameters.end() ? nullptr : &*found;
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

std::string tagged_to_json(std::string_view text, const ToolSchema::Parameter* parameter) {
  // Some templates show earlier values as Python prints them, and models follow.
  static const std::map<std::string_view, std::string_view> kPython = {
      {"True", "true"}, {"False", "false"}, {"None", "null"}};
  std::string_view json = trim(text);
  if (const auto word = kPython.find(json); word != kPython.end()) json = word->second;
  try {
    const Json value = parse_json(json, "");
    const bool must_be_json = parameter != nullptr && !parameter->may_be_text();
    const bool fits = parameter == nullptr || parameter->types.contains(value.type_name());
    if (must_be_json || (fits && !value.is_string())) return std::string(json);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is text, then.
  }
  return serialize(text);
}

std::string bare_keys_to_json(std::string_view text) {
  constexpr std::string_view kPunctuation = "{}[],:";
  std::string json;
  while (!text.empty()) {
    std::size_t length = 1;
    if (text.starts_with(kBareQuote)) {
      text.remove_prefix(kBareQuote.size());
      const std::string_view inside = text.substr(0, text.find(kBareQuote));
      json += serialize(inside);
      length = inside.size() + kBareQuote.size();
    } else if (kPunctuation.find(text[0]) != std::string_view::npos) {
      json += text[0];
    } else {
      length = std::min(text.find_first_of(kPunctuation), text.size());
      length = std::min(length, text.substr(0, length).find(kBareQuote));
      const std::string_view word = trim(text.substr(0, length));
      json += text.substr(length).starts_with(':') ? serialize(word) : std::string(word);
    }
    text.remove_prefix(std::min(length, text.size()));
  }
  return json;
}

}  // namespace baton
