#include "grammar/keywords.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace baton::schema {
namespace {

struct Expected {
  std::string_view words;
  bool (*holds)(const Json&);
};

bool is_schema(const Json& value) { return value.is_object() || value.is_boolean(); }

constexpr Expected kAnything{"", [](const Json&) { return true; }};
constexpr Expected kASchema{"a schema", is_schema};
constexpr Expected kAText{"a string", [](const Json& value) { return value.is_string(); }};
constexpr Expected kAFlag{"true or false", [](const Json& value) { return value.is_boolean(); }};
constexpr Expected kAList{"an array", [](const Json& value) { return value.is_array(); }};
constexpr Expected kAMap{"an object", [](const Json& value) { return value.is_object(); }};
constexpr Expected kANumber{"a number", [](const Json& value) { return value.is_number(); }};
constexpr Expected kABound{
    "a number", [](const Json& value) { return value.is_number() || value.is_boolean(); }};
constexpr Expected kAStep{
    "above 0", [](const Json& value) { return value.is_number() && value.get<double>() > 0; }};
constexpr Expected kACount{"a whole number, 0 or more", [](const Json& value) {
                             return type_of(value) == kInteger && value.get<double>() >= 0;
                           }};
constexpr Expected kItems{"a schema",
                          [](const Json& value) { return is_schema(value) || value.is_array(); }};
constexpr Expected kBranches{"an array of one or more schemas",
                             [](const Json& value) { return value.is_array() && !value.empty(); }};
constexpr Expected kNames{"an array of strings", [](const Json& value) {
                            return value.is_array() && std::ranges::all_of(value, &Json::is_string);
                          }};

struct Keyword {
  Expected expected;
  /// None for those that are read apart.
  Types about = 0;
  bool is_enforced = true;
};

/// Any other word is an annotation, or counts only beside one of these.
const std::map<std::string_view, Keyword> kKeywords = {
    {"$ref", {kAText}},
    {"allOf", {kBranches}},
    {"anyOf", {kBranches}},
    {"oneOf", {kBranches}},
    {"not", {kASchema}},
    {"enum", {kAList}},
    {"minimum", {kANumber, kNumber}},
    {"maximum", {kANumber, kNumber}},
    {"exclusiveMinimum", {kABound, kNumber}},
    {"exclusiveMaximum", {kABound, kNumber}},
    {"multipleOf", {kAStep, kNumber}},
    {"minLength", {kACount, kString}},
    {"maxLength", {kACount, kString}},
    {"pattern", {kAText, kString}},
    {"format", {kAText, kString}},
    {"items", {kItems, kArray}},
    {"prefixItems", {kAList, kArray}},
    {"additionalItems", {kASchema, kArray}},
    {"minItems", {kACount, kArray}},
    {"maxItems", {kACount, kArray}},
    {"uniqueItems", {kAFlag, kArray}},
    {"properties", {kAMap, kObject}},
    {"patternProperties", {kAMap, kObject}},
    {"additionalProperties", {kASchema, kObject}},
    {"propertyNames", {kASchema, kObject}},
    {"required", {kNames, kObject}},
    {"minProperties", {kACount, kObject}},
    {"maxProperties", {kACount, kObject}},
    {"contains", {kASchema, kArray, false}},
    {"minContains", {kACount, kArray, false}},
    {"maxContains", {kACount, kArray, false}},
    {"unevaluatedItems", {kASchema, kArray, false}},
    {"unevaluatedProperties", {kASchema, kObject, false}},
    {"dependencies", {kAMap, kObject, false}},
    {"dependentRequired", {kAMap, kObject, false}},
    {"dependentSchemas", {kAMap, kObject, false}},
    {"if", {kASchema, kAnyType, false}},
    {"$dynamicRef", {kAText, kAnyType, false}},
    {"$recursiveRef", {kAText, kAnyType, false}},
    {"divisibleBy", {kAnything, kNumber, false}},
    {"disallow", {kAnything, kAnyType, false}},
    {"extends", {kAnything, kAnyType, false}},
};

const std::map<std::string_view, Types> kTypeNames = {
    {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
    {"string", kString}, {"array", kArray},     {"object", kObject},
};

/// For a keyword that is not enforced: whether every value meets it anyway.
bool is_vacuous(Node node, std::string_view name, const Json& value) {
  const auto has = [&](std::string_view other) { return keyword(node, other) != nullptr; };
  if (name == "if") return !has("then") && !has("else");
  if (name == "maxContains") return !has("contains");
  if (name == "minContains") return !has("contains") || value == 0;
  if (name == "contains") return has("minContains") && *keyword(node, "minContains") == 0;
  return value == true || (value.is_object() && value.empty());
}

Types read_types(Document& document, Node node, const Json& type) {
  const auto read = [&](const Json& name) {
    const auto found =
        name.is_string() ? kTypeNames.find(name.get_ref<const std::string&>()) : kTypeNames.end();
    if (found == kTypeNames.end()) {
      document.refuse(node,
                      "has an unknown type; the types are null, boolean, integer, number, string, "
                      "array and object");
    }
    return found->second;
  };
  Types types = type.is_array() ? 0 : read(type);
  if (type.is_array()) {
    for (const Json& name : type) types |= read(name);
  }
  const Json* nullable = keyword(node, "nullable");
  return nullable != nullptr && *nullable == true ? types | kNull : types;
}

}  // namespace

Types type_of(const Json& value) {
  if (value.is_number()) {
    return std::trunc(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  }
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

Assertions read_assertions(Document& document, Node node) {
  if (!is_schema(*node)) document.refuse(node, "must be an object, true or false");
  if (node->is_boolean()) return {.allowed = *node == true ? kAnyType : 0};
  Assertions assertions;
  if (const Json* type = keyword(node, "type"))
    assertions.allowed = read_types(document, node, *type);
  assertions.has_literals = keyword(node, "enum") != nullptr || keyword(node, "const") != nullptr;
  for (const auto& [key, value] : node->get_ref<const Json::object_t&>()) {
    const auto found = kKeywords.find(key);
    if (found == kKeywords.end() || value.is_null()) continue;
    const auto& [name, known] = *found;
    if (!known.expected.holds(value))
      document.refuse(node, fmt::format("is malformed: {} must be {}", name, known.expected.words));
    if (!known.is_enforced && is_vacuous(node, name, value)) continue;
    assertions.constrained |= known.about;
    if (!known.is_enforced) {
      assertions.unenforceable.emplace_back(name, known.about);
    } else if ((known.about & (kArray | kObject)) != 0) {
      assertions.structural.emplace_back(name, known.about);
    }
  }
  return assertions;
}

}  // namespace baton::schema
