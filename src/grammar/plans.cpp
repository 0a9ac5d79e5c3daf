#include "grammar/plans.h"

#include <fmt/format.h>

#include <algorithm>

#include "grammar/exclusions.h"
#include "grammar/scalars.h"
#include "grammar/strings.h"

namespace baton::schema {
namespace {

/// The shapes of a schema, with exclusions applied, for a use that writes no rule of its own.
std::vector<Shape> final_shapes(Shapes& shapes, const Conjunction& conjunction) {
  std::vector<Shape> found;
  for (const Way& way : shapes.ways_of(conjunction)) {
    Shape& shape = found.emplace_back(shapes.shape_of(way));
    apply_exclusions(shapes, shape);
    shapes.name_unenforceable(shape);
  }
  return found;
}

/// The expression of each value, if the schema lists them and there is room for all their subsets.
std::optional<std::vector<std::string>> few_values(Shapes& shapes, const Conjunction& schemas,
                                                   const Spelling& spelling) {
  GrammarRules& rules = shapes.document().rules();
  std::map<std::string, Json> known;
  for (const Shape& shape : final_shapes(shapes, schemas)) {
    for (const auto& [identity, value] : literals_of(shapes, shape)) known[identity] = *value;
    if (shape.literals) continue;
    if ((shape.types & ~(kNull | kBoolean)) != 0) return std::nullopt;
    if ((shape.types & kNull) != 0) known["null"] = nullptr;
    if ((shape.types & kBoolean) != 0) known.insert({{"true", true}, {"false", false}});
  }
  if (known.size() > 8 || !has_room(rules, (24 + (6 * known.size())) << known.size()))
    return std::nullopt;
  std::vector<std::string> values;
  for (const auto& [identity, value] : known) {
    if (value.is_structured() && spelling.notation().is_call) return std::nullopt;
    std::vector<std::string> texts = spelling.texts_of(value);
    for (std::string& text : texts) text = gbnf_literal(text);
    values.push_back(rules.add("e", either(texts)));
  }
  return values;
}

class ObjectPlanner {
 public:
  ObjectPlanner(Shapes& shapes, const Shape& shape, const Spelling& spelling, const Enlist& enlist)
      : shapes_(shapes),
        document_(shapes.document()),
        shape_(shape),
        spelling_(spelling),
        enlist_(enlist) {}

  ObjectPlan plan() {
    for (const auto& [node, properties] : shape_.all("properties")) {
      for (const auto& [name, schema] : properties->get_ref<const Json::object_t&>()) declare(name);
    }
    for (const auto& [node, names] : shape_.all("required")) {
      for (const Json& name : *names) declare(name.get_ref<const std::string&>());
    }
    read_patterns();
    read_property_names();
    for (const std::string& name : names_) {
      const bool is_allowed = !shape_.banned.contains(name) &&
                              (!allowed_ || listed_.contains(name) || allowed_->accepts(name));
      const bool is_required = shape_.required.contains(name);
      if (is_required && !is_allowed) return {.count = {1, 0}};
      if (!is_allowed) continue;
      plan_.declared.push_back({spelling_.key(name),
                                enlist_(shapes_.of_property(shape_, name, Match::kMaybe)),
                                is_required});
    }
    for (const Pattern& pattern : patterns_) add_others(&pattern);
    if (is_open()) add_others(nullptr);
    fix_count();
    return std::move(plan_);
  }

 private:
  struct Pattern {
    Node owner;
    Node schema;
    const Automaton* surely;
    const Automaton* maybe;
  };

  void declare(const std::string& name) {
    document_.spend(8 + (name.size() / 4));
    if (is_declared_.insert(name).second) names_.push_back(name);
    if (names_.size() > kMaxProperties) {
      document_.refuse(shape_.nodes.front(),
                       fmt::format("has more than {} properties", kMaxProperties));
    }
  }

  /// Whether to write properties that are neither declared nor under a pattern.
  bool is_open() const {
    const auto additional = shape_.all("additionalProperties");
    if (!unread_.empty()) return true;
    const auto closes = [](const std::pair<Node, Node>& one) { return *one.second == false; };
    if (!additional.empty()) return std::ranges::none_of(additional, closes);
    if (spelling_.notation().is_open) return shape_.all("unevaluatedProperties").empty();
    return patterns_.empty() &&
           (shape_.all("properties").empty() || shape_.properties.least > std::ssize(names_));
  }

  void read_patterns() {
    for (const auto& [node, patterns] : shape_.all("patternProperties")) {
      for (const auto& [text, schema] : patterns->get_ref<const Json::object_t&>()) {
        const Pattern pattern{node, &schema, document_.regex(text, Match::kSurely),
                              document_.regex(text, Match::kMaybe)};
        if (pattern.surely != nullptr && pattern.maybe != nullptr) {
          patterns_.push_back(pattern);
        } else {
          unread_.insert(node);
          document_.name_unenforced(node, "patternProperties");
          // Which properties are additional is then not known either.
          if (keyword(node, "additionalProperties") != nullptr)
            document_.name_unenforced(node, "additionalProperties");
        }
      }
    }
  }

  /// Names that are listed count as declared, so that none is written twice.
  void read_property_names() {
    Conjunction schemas;
    for (const auto& [node, schema] : shape_.all("propertyNames")) schemas.push_back(schema);
    if (schemas.empty()) return;
    std::vector<Shape> shapes = final_shapes(shapes_, schemas);
    std::vector<const Json*> listed;
    for (const Shape& shape : shapes) {
      for (const auto& [identity, value] : literals_of(shapes_, shape)) {
        if (value->is_string()) listed.push_back(value);
      }
    }
    // An enum's values lie in an array, so this is the order in which they were written.
    std::ranges::sort(listed);
    for (const Json* name : listed) {
      listed_.insert(name->get<std::string>());
      if (is_open() || !patterns_.empty()) declare(name->get<std::string>());
    }
    std::erase_if(shapes, [](const Shape& one) { return one.literals || !(one.types & kString); });
    if (shapes.size() == 1 && shapes[0].all("pattern").empty() && shapes[0].all("format").empty())
      name_length_ = shapes[0].length;
    if (name_length_ == Count{}) return;
    const auto unite = [&](Effort& effort) {
      Automaton texts;
      for (const Shape& shape : shapes)
        texts = combine(texts, Combination::kEither, texts_of(document_, shape, effort), effort);
      allowed_ = std::move(texts);
    };
    if (!document_.attempt(unite)) name_all(document_, shape_, "propertyNames");
  }

  /// The properties that match `pattern` and no other, or none at all if it is null.
  void add_others(const Pattern* pattern) {
    GrammarRules& rules = document_.rules();
    Conjunction schemas;
    if (pattern != nullptr) schemas.push_back(pattern->schema);
    for (const auto& [node, schema] : shape_.all("additionalProperties")) {
      if ((pattern == nullptr || pattern->owner != node) && !unread_.contains(node))
        schemas.push_back(schema);
    }
    std::vector<std::string> taken = names_;
    taken.insert(taken.end(), shape_.banned.begin(), shape_.banned.end());
    document_.spend(taken.size() + patterns_.size() + shape_.nodes.size());
    std::string key;
    const auto write = [&](Effort& effort) {
      Automaton keys = combine(spelling_.possible_keys(!taken.empty()), Combination::kFirstOnly,
                               Automaton::of_texts(taken, effort), effort);
      if (allowed_) {
        keys = combine(keys, Combination::kBoth, *allowed_, effort);
      }
      for (const Pattern& other : patterns_) {
        keys = &other == pattern ? combine(keys, Combination::kBoth, *other.surely, effort)
                                 : combine(keys, Combination::kFirstOnly, *other.maybe, effort);
      }
      if (!keys.empty()) key = spelling_.keys(keys);
    };
    const bool has_quotes = !spelling_.has_bare_keys();
    const bool has_python = spelling_.notation().has_python;
    if (has_quotes && taken.empty() && patterns_.empty() && (!allowed_ || name_length_)) {
      const Count length = name_length_.value_or(Count{});
      if (!length.is_empty()) key = string_of_length(rules, length, has_python);
    } else if (!document_.attempt(write) && taken.empty() && has_quotes) {
      // To leave these properties out is valid, but not of use if there are no others.
      name_all(document_, shape_, "propertyNames");
      name_all(document_, shape_, "patternProperties");
      if (!patterns_.empty()) name_all(document_, shape_, "additionalProperties");
      key = string_of_length(rules, {}, has_python);
    }
    if (!key.empty()) plan_.others.push_back({key, enlist_(schemas)});
  }

  void fix_count() {
    const std::int64_t required = std::ssize(shape_.required);
    const std::int64_t declared = std::ssize(plan_.declared);
    Count& count = plan_.count = shape_.properties;
    if (count.is_empty()) return;
    if (count.least <= required) count.least = 0;
    if (count.most >= declared && plan_.others.empty()) count.most = Count::kAny;
    const std::int64_t limit = count.most == Count::kAny ? count.least : count.most;
    const std::int64_t states = declared * std::min(limit, declared);
    if (states > 0 && !spelling_.notation().is_call && !has_room(document_.rules(), 64 * states)) {
      if (count.least > 0) name_all(document_, shape_, "minProperties");
      if (count.most != Count::kAny) name_all(document_, shape_, "maxProperties");
      count = {};
    }
    // Nothing keeps a name that is not declared from being written twice.
    if (count.least > required + 1 && !plan_.others.empty())
      name_all(document_, shape_, "minProperties");
  }

  Shapes& shapes_;
  Document& document_;
  const Shape& shape_;
  const Spelling& spelling_;
  const Enlist& enlist_;
  ObjectPlan plan_;
  std::vector<std::string> names_;
  std::set<std::string> is_declared_;
  std::vector<Pattern> patterns_;
  /// The nodes that have a pattern which is infeasible.
  std::set<Node> unread_;
  /// What `propertyNames` allows: the names that it lists, the rest, and their length if it asks no
  /// more than that.
  std::set<std::string> listed_;
  std::optional<Automaton> allowed_;
  std::optional<Count> name_length_;
};

}  // namespace

ArrayPlan plan_array(Shapes& shapes, const Shape& shape, const Spelling& spelling,
                     const Enlist& enlist) {
  std::size_t positions = 0;
  for (const std::string_view name : {"prefixItems", "items"}) {
    for (const auto& [node, first] : shape.all(name))
      positions = std::max(positions, first->is_array() ? first->size() : 0);
  }
  const auto schemas_at = [&](std::size_t index) { return shapes.of_item(shape, index); };
  ArrayPlan plan{.rest = enlist(schemas_at(positions)), .count = shape.items};
  for (std::size_t i = 0; i < positions; ++i) plan.first.push_back(enlist(schemas_at(i)));
  for (const auto& [node, is_unique] : shape.all("uniqueItems")) {
    if (*is_unique == false || plan.count.most <= 1 || plan.distinct) continue;
    if (positions == 0 && !spelling.has_tags())
      plan.distinct = few_values(shapes, schemas_at(0), spelling);
    if (!plan.distinct) shapes.document().name_unenforced(node, "uniqueItems");
  }
  return plan;
}

ObjectPlan plan_object(Shapes& shapes, const Shape& shape, const Spelling& spelling,
                       const Enlist& enlist) {
  return ObjectPlanner(shapes, shape, spelling, enlist).plan();
}

}  // namespace baton::schema
