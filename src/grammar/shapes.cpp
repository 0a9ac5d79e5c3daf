#include "grammar/shapes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

namespace baton::schema {
namespace {

constexpr int kMaxIndirections = 128;
constexpr std::size_t kMaxWays = 4096;

Count read_count(Node node, std::string_view least, std::string_view most) {
  const auto read = [&](std::string_view name, std::int64_t otherwise) {
    const Json* value = keyword(node, name);
    // No output comes near this.
    constexpr double kEndless = 0x1p40;
    if (value == nullptr || (value->get<double>() > kEndless && name == most)) return otherwise;
    return static_cast<std::int64_t>(std::min(value->get<double>(), kEndless));
  };
  return {read(least, 0), read(most, Count::kAny)};
}

Interval read_interval(Node node) {
  Interval interval;
  const auto read = [&](Bound Interval::* side, const char* inclusive, const char* exclusive) {
    const Json* flag = keyword(node, exclusive);
    const auto tighten = [&](const Json* value, bool is_exclusive) {
      if (value == nullptr || !value->is_number()) return;
      Interval half;
      half.*side = {number_of(*value), is_exclusive};
      interval = interval & half;
    };
    // In draft 4, the exclusive keyword is a flag on the other.
    tighten(keyword(node, inclusive), flag != nullptr && *flag == true);
    tighten(flag, true);
  };
  read(&Interval::low, "minimum", "exclusiveMinimum");
  read(&Interval::high, "maximum", "exclusiveMaximum");
  return interval;
}

template <typename Item>
void append_new(std::vector<Item>& items, const std::vector<Item>& more) {
  for (const Item& item : more) {
    if (std::ranges::find(items, item) == items.end()) items.push_back(item);
  }
}

}  // namespace

std::string identity_of(const Json& value) {
  if (type_of(value) == kInteger) return fmt::format("{:.0f}", number_of(value) + 0.0L);
  if (!value.is_structured()) return serialize(value);
  std::vector<std::string> parts;
  for (const auto& item : value.items()) {
    parts.push_back((value.is_object() ? serialize(item.key()) : "") + identity_of(item.value()));
  }
  if (value.is_object()) std::ranges::sort(parts);
  std::string text = value.is_object() ? "{" : "[";
  for (const std::string& part : parts) text += part + ",";
  return text + ")";
}

void name_all(Document& document, const Shape& shape, std::string_view name) {
  for (const auto& [node, value] : shape.all(name)) document.name_unenforced(node, name);
}

long double number_of(const Json& value) {
  if (value.is_number_unsigned()) return value.get<std::uint64_t>();
  if (value.is_number_integer()) return value.get<std::int64_t>();
  return value.get<double>();
}

bool Shape::may_admit(const std::string& identity, const Json& value) const {
  if ((types & type_of(value)) == 0 || (literals && !literals->contains(identity))) return false;
  if (value.is_number()) return interval.has(number_of(value));
  if (!value.is_string() || length == Count{}) return true;
  return length.has(characters_of(value.get_ref<const std::string&>()).size());
}

std::vector<std::pair<Node, const Json*>> Shape::all(std::string_view name) const {
  std::vector<std::pair<Node, const Json*>> found;
  for (const Node node : nodes) {
    if (const Json* value = keyword(node, name)) found.emplace_back(node, value);
  }
  return found;
}

const Assertions& Shapes::assertions(Node node) {
  const auto found = assertions_.find(node);
  if (found != assertions_.end()) return found->second;
  return assertions_[node] = read_assertions(document_, node);
}

void Shapes::name_unenforceable(const Shape& shape) {
  for (const Node node : shape.nodes) {
    for (const auto& [name, about] : assertions(node).unenforceable) {
      if ((about & shape.types) != 0) document_.name_unenforced(node, name);
    }
  }
}

std::vector<Way> Shapes::product(Node place, const std::vector<Way>& first,
                                 const std::vector<Way>& second) {
  std::vector<Way> ways;
  for (const Way& one : first) {
    for (const Way& other : second) {
      const std::size_t own = 1 + one.nodes.size() + one.exclusions.size();
      const std::size_t added = 1 + other.nodes.size() + other.exclusions.size();
      document_.spend(4 + ((own + added) * added / 16) + (own / 4));
      if ((one.types & other.types) == 0) continue;
      Way& way = ways.emplace_back(one);
      way.types &= other.types;
      append_new(way.nodes, other.nodes);
      append_new(way.exclusions, other.exclusions);
      if (ways.size() > kMaxWays)
        document_.refuse(place, fmt::format("has more than {} alternatives", kMaxWays));
    }
  }
  return ways;
}

std::vector<Way> Shapes::union_of(Node node, std::string_view name, int depth) {
  const Json& branches = *keyword(node, name);
  std::vector<Way> ways;
  std::set<Way> seen;
  for (std::size_t i = 0; i < branches.size(); ++i) {
    Way taken;
    if (name == "oneOf") taken.exclusions.push_back({node, i});
    for (Way& way : product(node, {taken}, expand(&branches[i], depth + 1))) {
      if (seen.insert(way).second) ways.push_back(std::move(way));
    }
  }
  return ways;
}

const std::vector<Way>& Shapes::expand(Node node, int depth) {
  const auto [place, is_new] = ways_.try_emplace(node);
  std::optional<std::vector<Way>>& known = place->second;
  if (known) return *known;
  if (!is_new) document_.refuse(node, "refers to itself with no array or object in between");
  if (depth > kMaxIndirections) {
    document_.refuse(
        node, fmt::format("lies under more than {} references and unions", kMaxIndirections));
  }
  document_.spend(16 + node->size());
  const Assertions& own = assertions(node);
  Way way{own.allowed};
  if (!own.says_nothing()) way.nodes.push_back(node);
  if (keyword(node, "not") != nullptr) way.exclusions.push_back({node});
  std::vector<Way> ways = product(node, {Way{}}, {way});
  if (keyword(node, "$ref") != nullptr)
    ways = product(node, expand(document_.resolve(node), depth + 1), ways);
  if (const Json* parts = keyword(node, "allOf")) {
    std::vector<Way> all{Way{}};
    for (const Json& part : *parts) all = product(node, all, expand(&part, depth + 1));
    ways = product(node, all, ways);
  }
  for (const std::string_view name : {"anyOf", "oneOf"}) {
    if (keyword(node, name) != nullptr) ways = product(node, ways, union_of(node, name, depth));
  }
  return known.emplace(std::move(ways));
}

std::vector<Way> Shapes::ways_of(const Conjunction& conjunction) {
  std::vector<Way> ways{Way{}};
  for (const Node node : conjunction) ways = product(node, ways, expand(node, 0));
  return ways;
}

void Shapes::read_literals(Shape& shape, Node node) {
  const auto keep_only = [&](const Json* values, std::size_t count) {
    std::map<std::string, const Json*> kept;
    for (const Json& value : std::span(values, count)) {
      std::string identity = identity_of(value);
      document_.spend(8 + (identity.size() / (value.is_structured() ? 1 : 16)));
      if (shape.may_admit(identity, value)) kept.emplace(std::move(identity), &value);
    }
    shape.literals = std::move(kept);
  };
  if (const Json* value = keyword(node, "const")) keep_only(value, 1);
  if (const Json* values = keyword(node, "enum"))
    keep_only(values->get_ref<const Json::array_t&>().data(), values->size());
}

Shape Shapes::shape_of(const Way& way) {
  Shape shape{way};
  for (const Node node : way.nodes) {
    document_.spend(16 + (2 * node->size()));
    shape.constrained |= assertions(node).constrained;
    shape.interval = shape.interval & read_interval(node);
    shape.length = shape.length & read_count(node, "minLength", "maxLength");
    shape.items = shape.items & read_count(node, "minItems", "maxItems");
    shape.properties = shape.properties & read_count(node, "minProperties", "maxProperties");
  }
  for (const auto& [node, names] : shape.all("required")) {
    for (const Json& name : *names)
      document_.spend(4 + (shape.required.insert(name.get<std::string>()).first->size() / 16));
  }
  for (const Node node : way.nodes) read_literals(shape, node);
  return shape;
}

const std::vector<Shape>& Shapes::of(const Conjunction& conjunction) {
  if (const auto found = shapes_.find(conjunction); found != shapes_.end()) return found->second;
  std::vector<Shape> shapes;
  for (const Way& way : ways_of(conjunction)) shapes.push_back(shape_of(way));
  return shapes_[conjunction] = std::move(shapes);
}

Conjunction Shapes::of_item(const Shape& shape, std::size_t index) {
  document_.spend(shape.nodes.size());
  Conjunction schemas;
  const auto add = [&](const Json* first, Node rest) {
    const Node node = first != nullptr && index < first->size() ? &(*first)[index] : rest;
    if (node != nullptr) schemas.push_back(node);
  };
  for (const Node node : shape.nodes) {
    const Json* items = keyword(node, "items");
    const bool is_tuple = items != nullptr && items->is_array();
    add(keyword(node, "prefixItems"), is_tuple ? nullptr : items);
    if (is_tuple) add(items, keyword(node, "additionalItems"));
  }
  return schemas;
}

Conjunction Shapes::of_property(const Shape& shape, const std::string& name, Match match) {
  const Match opposite = match == Match::kSurely ? Match::kMaybe : Match::kSurely;
  Conjunction schemas;
  for (const Node node : shape.nodes) {
    document_.spend(1 + (node->size() / 4));
    bool is_covered = false;
    if (const Json* properties = keyword(node, "properties")) {
      document_.spend(properties->size() * (1 + (name.size() / 256)) / 16);
      const auto found = properties->find(name);
      is_covered = found != properties->end();
      if (is_covered) schemas.push_back(&*found);
    }
    if (const Json* patterns = keyword(node, "patternProperties")) {
      for (const auto& [pattern, schema] : patterns->get_ref<const Json::object_t&>()) {
        document_.spend(name.size() / 4);
        const Automaton* applies = document_.regex(pattern, match);
        const Automaton* covers = document_.regex(pattern, opposite);
        if (applies != nullptr && applies->accepts(name)) schemas.push_back(&schema);
        is_covered |= covers == nullptr || covers->accepts(name);
      }
    }
    const Json* additional = keyword(node, "additionalProperties");
    if (!is_covered && additional != nullptr) schemas.push_back(additional);
  }
  return schemas;
}

}  // namespace baton::schema
