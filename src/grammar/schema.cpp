#include "grammar/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "base/types.h"
#include "grammar/exclusions.h"
#include "grammar/plans.h"
#include "grammar/scalars.h"

namespace baton {
namespace schema {
namespace {

/// A schema for just this array or object, whose members can then be written in any way.
Json schema_of_container(const Json& value) {
  Json parts = value;
  for (Json& part : parts) part = {{"const", Json(part)}};
  if (value.is_array()) {
    return {
        {"type", "array"}, {"prefixItems", parts}, {"items", false}, {"minItems", value.size()}};
  }
  Json names = Json::array();
  for (const auto& item : value.items()) names.push_back(item.key());
  return {{"type", "object"},
          {"properties", parts},
          {"required", names},
          {"additionalProperties", false}};
}

/// Takes three passes, none of which recurses into the schema: plan each schema that can be
/// reached, find those that some finite value meets, and write their rules.
class Compiler {
 public:
  Compiler(Document& document, const Notation& notation)
      : document_(document), notation_(notation), rules_(document.rules()), shapes_(document) {}

  std::string compile(Node schema) {
    Conjunction root = {schema};
    if (notation_.is_call) root.push_back(&made_.emplace_back(Json{{"type", "object"}}));
    enlist(root, notation_.tags ? Role::kArguments : Role::kInline);
    // Planning adds to the list.
    for (std::size_t planned = 0; planned < values_.size();) plan(values_[planned++]);
    find_met();
    if (!is_met_[0]) document_.refuse(cause_of_failure(), "cannot be met by any value");
    const auto order = post_order(values_.size(), [&](ValueId id) { return parts_of(id); });
    return add_graph(rules_, "v", order, [&](ValueId id, const NameOf& name_of) {
      return write(values_[id], name_of);
    });
  }

 private:
  struct Value {
    Node place = nullptr;
    const std::vector<Way>* ways = nullptr;
    Role role = Role::kInline;
    std::vector<std::string> scalars;
    /// Between tags, its strings with their markers. They are then not among the `scalars`.
    std::vector<std::string> tagged_texts;
    std::vector<ArrayPlan> arrays;
    std::vector<ObjectPlan> objects;
    /// The values that have it as an item or a property.
    std::vector<ValueId> holders;
    ValueId id = 0;
  };

  ValueId enlist(const Conjunction& schemas, Role role) {
    const auto [found, is_new] = ids_.try_emplace({role, shapes_.ways_of(schemas)}, values_.size());
    if (is_new) {
      values_.push_back({.place = schemas.empty() ? nullptr : schemas.front(),
                         .ways = &found->first.second,
                         .role = role,
                         .id = found->second});
    }
    return found->second;
  }

  Spelling spelling_of(const Value& value) const { return {document_, notation_, value.role}; }

  void plan(Value& value) {
    if (!notation_.has_python && std::ranges::find(*value.ways, Way{}) != value.ways->end()) {
      value.scalars = {any_value(rules_)};
      return;
    }
    std::vector<Shape> listed;
    std::vector<const Json*> literals;
    for (const Way& way : *value.ways) {
      Shape shape = shapes_.shape_of(way);
      // A schema with `properties` and no `type` is surely meant for objects, and so on.
      if (!shape.literals && shape.types == kAnyType && shape.constrained != 0 &&
          !notation_.is_open)
        shape.types = shape.constrained;
      apply_exclusions(shapes_, shape);
      shapes_.name_unenforceable(shape);
      if (!shape.literals) {
        plan_types(value, shape);
        continue;
      }
      shape.types = 0;
      for (const auto& [identity, literal] : literals_of(shapes_, shape)) {
        literals.push_back(literal);
        shape.types |= type_of(*literal);
      }
      listed.push_back(std::move(shape));
    }
    if (!plan_literals(value, literals)) plan_unlisted(value, listed);
    // The matcher follows each, and a number can start in up to 25 ways.
    constexpr std::size_t kMaxScalars = 150;
    constexpr std::size_t kMaxContainers = 300;
    if (std::set(value.scalars.begin(), value.scalars.end()).size() > kMaxScalars ||
        value.arrays.size() + value.objects.size() > kMaxContainers) {
      document_.refuse(value.place, "has too many alternatives");
    }
  }

  /// False if there are too many.
  bool plan_literals(Value& value, const std::vector<const Json*>& literals) {
    std::vector<std::string> texts;
    std::vector<std::string> plain;
    for (const Json* literal : literals) {
      if (literal->is_string() && value.role == Role::kTagged) {
        plain.push_back(literal->get<std::string>());
        if (present(notation_.tags).takes_json_strings) texts.push_back(serialize(*literal));
      } else if (literal->is_structured() && notation_.is_call) {
        plan_types(value, shapes_.of({&made_.emplace_back(schema_of_container(*literal))}).front());
      } else {
        std::ranges::move(spelling_of(value).texts_of(*literal), std::back_inserter(texts));
      }
    }
    const auto scalars = texts.empty() ? "" : any_text_of(rules_, std::move(texts));
    const auto tagged = plain.empty() ? "" : any_text_of(rules_, std::move(plain));
    if (!scalars || !tagged) return false;
    if (!scalars->empty()) value.scalars.push_back(*scalars);
    if (!tagged->empty()) {
      value.tagged_texts.push_back(in_turn(
          {present(notation_.tags).before_text, *tagged, present(notation_.tags).after_text}));
    }
    return true;
  }

  void plan_unlisted(Value& value, const std::vector<Shape>& listed) {
    for (Shape shape : listed) {
      for (const std::string_view name : {"enum", "const"}) name_all(document_, shape, name);
      if ((shape.types & kFraction) != 0) shape.types |= kInteger;
      for (const auto& [owner, taken] : shape.exclusions)
        document_.name_unenforced(owner, taken ? "oneOf" : "not");
      plan_types(value, shape);
    }
  }

  void plan_types(Value& value, const Shape& shape) {
    const Spelling spelling = spelling_of(value);
    const Enlist enlist_part = [&](const Conjunction& schemas) {
      const ValueId id = enlist(schemas, spelling.inner_role());
      std::vector<ValueId>& holders = values_[id].holders;
      if (holders.empty() || holders.back() != value.id) holders.push_back(value.id);
      return id;
    };
    const auto has = [&](Types types) { return (shape.types & types) != 0; };
    static const Json null;
    static const Json booleans = {true, false};
    if (has(kNull)) plan_literals(value, {&null});
    if (has(kBoolean)) plan_literals(value, {&booleans.front(), &booleans.back()});
    if (has(kNumber)) value.scalars.push_back(numbers_of(document_, shape));
    if (has(kString) && value.role == Role::kTagged) {
      name_string_keywords(document_, shape);
      value.tagged_texts.push_back(present(notation_.tags).any_text);
      if (present(notation_.tags).takes_json_strings)
        value.scalars.push_back(strings_of(document_, shape, false));
    } else if (has(kString)) {
      value.scalars.push_back(spelling.strings(shape));
    }
    std::erase(value.scalars, "");
    if (has(kArray)) value.arrays.push_back(plan_array(shapes_, shape, spelling, enlist_part));
    if (has(kObject)) value.objects.push_back(plan_object(shapes_, shape, spelling, enlist_part));
  }

  void find_met() {
    is_met_.resize(values_.size());
    const auto possible = [&](const auto& plan) { return is_possible(plan, is_met_); };
    std::set<ValueId> waiting;
    for (const Value& value : values_) waiting.insert(value.id);
    while (!waiting.empty()) {
      const Value& value = values_[waiting.extract(std::prev(waiting.end())).value()];
      if (is_met_[value.id]) continue;
      document_.spend(1 + (parts_of(value.id, true).size() / 4));
      is_met_[value.id] = !value.scalars.empty() || !value.tagged_texts.empty() ||
                          std::ranges::any_of(value.arrays, possible) ||
                          std::ranges::any_of(value.objects, possible);
      if (is_met_[value.id]) waiting.insert(value.holders.begin(), value.holders.end());
    }
    for (Value& value : values_) {
      if (!is_met_[value.id]) continue;
      std::erase_if(value.arrays, std::not_fn(possible));
      std::erase_if(value.objects, std::not_fn(possible));
    }
  }

  std::vector<ValueId> parts_of(ValueId id, bool unmet_too = false) const {
    std::vector<ValueId> parts;
    for (const ArrayPlan& plan : values_[id].arrays) {
      parts.insert(parts.end(), plan.first.begin(), plan.first.end());
      parts.push_back(plan.rest);
    }
    for (const ObjectPlan& plan : values_[id].objects) {
      for (const auto& member : plan.declared) parts.push_back(member.value);
      for (const auto& member : plan.others) parts.push_back(member.value);
    }
    std::erase_if(parts, [&](ValueId part) { return !unmet_too && !is_met_[part]; });
    return parts;
  }

  /// Follows the required properties that nothing meets.
  Node cause_of_failure() const {
    const Value* value = &values_.front();
    for (std::set<ValueId> seen; seen.insert(value->id).second && value->objects.size() == 1;) {
      const auto& members = value->objects.front().declared;
      const auto unmet = std::ranges::find_if(members, [&](const auto& member) {
        return member.is_required && !is_met_[member.value];
      });
      if (unmet != members.end()) value = &values_[unmet->value];
    }
    return value->place;
  }

  std::string write(const Value& value, const NameOf& name_of) {
    const NameOf name_if_met = [&](ValueId id) { return is_met_[id] ? name_of(id) : ""; };
    std::vector<Sequence> alternatives;
    alternatives.reserve(value.scalars.size() + value.arrays.size() + value.objects.size());
    for (const std::string& scalar : value.scalars) alternatives.push_back({scalar});
    const bool has_tags = spelling_of(value).has_tags();
    for (const ArrayPlan& plan : value.arrays) {
      alternatives.push_back(
          {has_tags ? write_tagged_array(rules_, plan, present(notation_.tags), name_if_met)
                    : write_array(rules_, plan, name_if_met)});
      document_.spend(1);
    }
    for (const ObjectPlan& plan : value.objects) {
      if (has_tags) {
        alternatives.push_back(
            {write_tagged_object(rules_, plan, present(notation_.tags), name_if_met)});
      } else if (notation_.is_call) {
        alternatives.push_back({write_permuted_object(rules_, plan, name_if_met)});
      } else {
        alternatives.push_back(write_object(rules_, plan, name_if_met));
      }
      document_.spend(1);
    }
    const bool has_others = !alternatives.empty();
    std::string body = factored(rules_, std::move(alternatives));
    if (value.role != Role::kTagged) return body;
    std::vector<std::string> kinds = value.tagged_texts;
    if (has_others) {
      kinds.push_back(
          in_turn({present(notation_.tags).before_other, named(rules_, "v", std::move(body)),
                   present(notation_.tags).after_other}));
    }
    return either(kinds);
  }

  Document& document_;
  const Notation& notation_;
  GrammarRules& rules_;
  Shapes shapes_;
  /// The first is the whole schema.
  std::deque<Value> values_;
  std::map<std::pair<Role, std::vector<Way>>, ValueId> ids_;
  /// Schemas that are not in the document.
  std::deque<Json> made_;
  std::vector<bool> is_met_;
};

}  // namespace
}  // namespace schema

SchemaRule add_schema(GrammarRules& rules, const Json& schema, const Json& document,
                      const schema::Notation& notation) {
  rules.schema_start = rules.size();
  schema::Document context(rules, schema, document);
  std::string name = schema::Compiler(context, notation).compile(&schema);
  // The last rule may have taken the grammar past its limit.
  context.spend(0);
  return {std::move(name), context.unenforced()};
}

}  // namespace baton
