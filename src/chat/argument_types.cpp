#include "chat/argument_types.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>

#include "base/text.h"
#include "baton/error.h"
#include "chat/literal_reader.h"
#include "grammar/shapes.h"

namespace baton {
namespace {

using schema::Conjunction;
using schema::Shape;

/// Its methods throw for a schema that is malformed or too complex.
class Typer {
 public:
  explicit Typer(const Json& root) : root_(root), document_(rules_, root, root) {}

  std::vector<const Shape*> objects() {
    std::vector<const Shape*> found;
    for (const Shape& shape : shapes_.of({&root_})) {
      if ((shape.types & schema::kObject) != 0) found.push_back(&shape);
    }
    return found;
  }

  Conjunction of_argument(const std::string& key) {
    const std::vector<const Shape*> all = objects();
    return all.size() == 1 ? of_member(*all[0], key, 0) : Conjunction();
  }

  schema::Types types_of(const Conjunction& schemas) {
    schema::Types types = 0;
    for (const Shape& shape : shapes_.of(schemas)) {
      if (!shape.literals) types |= shape.types;
      for (const auto& [identity, value] : shape.literals.value_or(Literals()))
        types |= schema::type_of(*value);
    }
    return types;
  }

  std::string read(const TaggedValue& value, const Conjunction& schemas, const CallFormat& format) {
    format_ = &format;
    for (const Strictness strictness : {Strictness::kValid, Strictness::kTyped}) {
      if (std::optional<std::string> json = reading(value, schemas, strictness))
        return std::move(*json);
    }
    return reading(value, {}, Strictness::kTyped).value_or(serialize(value.text));
  }

 private:
  using Literals = std::map<std::string, const Json*>;
  /// How closely a reading must fit.
  enum class Strictness { kValid, kTyped };

  /// The schemas for a member of the shape, which is an item if `key` is absent.
  Conjunction of_member(const Shape& shape, const std::optional<std::string>& key,
                        std::size_t index) {
    Conjunction schemas = key ? shapes_.of_property(shape, *key, schema::Match::kSurely)
                              : shapes_.of_item(shape, index);
    if (!shape.literals) return schemas;
    Json parts = Json::array();
    for (const auto& [identity, whole] : *shape.literals) {
      if (key && whole->contains(*key)) parts.push_back((*whole)[*key]);
      if (!key && whole->is_array() && index < whole->size()) parts.push_back((*whole)[index]);
    }
    schemas.push_back(&made_.emplace_back(Json{{"enum", std::move(parts)}}));
    return schemas;
  }

  std::optional<std::string> reading(const TaggedValue& value, const Conjunction& schemas,
                                     Strictness strictness) {
    const std::vector<Shape>& shapes = shapes_.of(schemas);
    if (!value.members.empty()) return container(value, shapes, strictness);
    for (std::string& json : readings_of(value)) {
      const Json parsed = parse_json(json, "");
      const std::string identity = schema::identity_of(parsed);
      const auto admits = [&](const Shape& shape) {
        return strictness == Strictness::kValid ? shape.may_admit(identity, parsed)
                                                : (shape.types & schema::type_of(parsed)) != 0;
      };
      if (std::ranges::any_of(shapes, admits)) return std::move(json);
    }
    return std::nullopt;
  }

  /// The JSON that a text may stand for, the likeliest first.
  std::vector<std::string> readings_of(const TaggedValue& value) const {
    const std::string& text = value.text;
    std::vector<std::string> readings = {serialize(text)};
    if (value.is_text == true) return readings;
    if (text.empty() && !format_->item_key.empty()) return {R"("")", "[]", "{}", "null"};
    std::string json = read_literal(text).json;
    if (json.empty()) return readings;
    if (value.is_text == false) return {json};
    if (json[0] == '"') return readings;
    const bool is_container = json[0] == '[' || json[0] == '{';
    const bool is_python = is_container ? format_->has_python_containers
                                        : format_->has_python_words &&
                                              (text == "True" || text == "False" || text == "None");
    // Such as "1.10" and " 7" are strings, since the template would not print a number so.
    const bool is_as_printed =
        trim(text) == text &&
        (is_python || (is_container ? format_->item_key.empty() && Json::accept(text)
                                    : serialize(parse_json(json, "")) == text));
    readings.insert(is_as_printed ? readings.begin() : readings.end(), std::move(json));
    return readings;
  }

  /// Of the shapes that fit, an array comes first, and then the object that declares most keys.
  std::optional<std::string> container(const TaggedValue& value, const std::vector<Shape>& shapes,
                                       Strictness strictness) {
    const bool has_items =
        !value.key.empty() && std::ranges::all_of(value.members, [&](const auto& one) {
          return one.key == format_->item_key;
        });
    std::optional<std::string> best;
    std::ptrdiff_t most_declared = -1;
    for (const Shape& shape : shapes) {
      if (has_items && (shape.types & schema::kArray) != 0) {
        if (auto json = members(value, shape, false, strictness)) return json;
      }
      std::ptrdiff_t declared = 0;
      std::size_t required = 0;
      for (const TaggedValue& member : value.members) {
        required += shape.required.count(member.key);
        for (const auto& [node, properties] : shape.all("properties"))
          declared += properties->contains(member.key) ? 1 : 0;
      }
      if ((shape.types & schema::kObject) == 0 || declared <= most_declared ||
          (strictness == Strictness::kValid && required < shape.required.size())) {
        continue;
      }
      if (auto json = members(value, shape, true, strictness)) {
        best = std::move(json);
        most_declared = declared;
      }
    }
    return best;
  }

  std::optional<std::string> members(const TaggedValue& value, const Shape& shape, bool has_keys,
                                     Strictness strictness) {
    std::vector<std::string> parts;
    for (const TaggedValue& member : value.members) {
      const Conjunction schemas =
          of_member(shape, has_keys ? std::optional(member.key) : std::nullopt, parts.size());
      const std::optional<std::string> json = strictness == Strictness::kValid
                                                  ? reading(member, schemas, strictness)
                                                  : read(member, schemas, *format_);
      if (!json) return std::nullopt;
      parts.push_back((has_keys ? serialize(member.key) + ": " : "") + *json);
    }
    return has_keys ? fmt::format("{{{}}}", fmt::join(parts, ", "))
                    : fmt::format("[{}]", fmt::join(parts, ", "));
  }

  const Json& root_;
  const CallFormat* format_ = nullptr;
  GrammarRules rules_;
  schema::Document document_;
  schema::Shapes shapes_{document_};
  std::deque<Json> made_;
};

/// A schema that cannot be used counts as one that allows anything.
auto with_typer(const Json& root, const auto& use) {
  try {
    Typer typer(root);
    return use(typer, root);
  } catch (const Error&) {
    const Json anything = true;
    Typer typer(anything);
    return use(typer, anything);
  }
}

}  // namespace

bool has_union_of_arguments(const Json& schema) {
  return with_typer(schema, [](Typer& typer, const Json&) { return typer.objects().size() > 1; });
}

std::optional<bool> is_text_argument(const Json& schema, const std::string& key) {
  return with_typer(schema, [&](Typer& typer, const Json&) -> std::optional<bool> {
    const schema::Types types = typer.types_of(typer.of_argument(key));
    if (types == schema::kString) return true;
    return types == 0 || (types & schema::kString) != 0 ? std::nullopt : std::optional(false);
  });
}

std::string argument_json(const TaggedValue& argument, const Json& schema,
                          const CallFormat& format) {
  return with_typer(schema, [&](Typer& typer, const Json&) {
    return typer.read(argument, typer.of_argument(argument.key), format);
  });
}

std::string arguments_json(const TaggedValue& all, const Json& schema, const CallFormat& format) {
  if (all.members.empty()) return "{}";
  return with_typer(
      schema, [&](Typer& typer, const Json& root) { return typer.read(all, {&root}, format); });
}

}  // namespace baton
