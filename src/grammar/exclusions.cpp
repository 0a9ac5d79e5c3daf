#include "grammar/exclusions.h"

#include <algorithm>

namespace baton::schema {
namespace {

/// How many objects deep to look for a property that tells two shapes apart.
constexpr int kTagDepth = 3;

class Separator {
 public:
  explicit Separator(Shapes& shapes) : shapes_(shapes) {}

  /// Narrows `shape` until it shares no value with `other`. False if it may still share some.
  bool separate(Shape& shape, const Shape& other) {
    shapes_.document().spend(1);
    // The types of which `other` takes all that `may_admit` lets through.
    const Types exact = other.exclusions.empty() ? ~other.constrained : 0;
    if (shape.literals) {
      shapes_.document().spend(shape.literals->size());
      std::erase_if(*shape.literals, [&](const auto& literal) {
        return (type_of(*literal.second) & exact) != 0 &&
               other.may_admit(literal.first, *literal.second);
      });
      return are_apart(shape, other, kTagDepth);
    }
    if (!other.literals) {
      Types whole = other.types & exact;
      // A grammar for fractions also writes integers.
      if ((shape.types & ~whole & kFraction) != 0) whole &= ~kInteger;
      shape.types &= ~whole;
    }
    const Types shared = shared_types(shape, other, kTagDepth);
    if (shared != kObject || other.literals) return shared == 0;
    return require_tag(shape, other) || ban_property(shape, other);
  }

 private:
  bool are_apart(const Shape& one, const Shape& other, int depth) {
    return shared_types(one, other, depth) == 0;
  }

  /// At least the types of the values that meet both.
  Types shared_types(const Shape& one, const Shape& other, int depth) {
    shapes_.document().spend(1);
    if (const auto& literals = one.literals ? one.literals : other.literals) {
      const Shape& rest = one.literals ? other : one;
      Types types = 0;
      for (const auto& [identity, value] : *literals) {
        shapes_.document().spend(1 + (identity.size() / 16));
        if (rest.may_admit(identity, *value)) types |= type_of(*value);
      }
      return types;
    }
    Types types = one.types & other.types;
    if ((one.interval & other.interval).is_empty()) types &= ~kNumber;
    if ((one.length & other.length).is_empty()) types &= ~kString;
    if ((one.items & other.items).is_empty()) types &= ~kArray;
    if ((types & kObject) == 0 || depth == 0) return types;
    const auto differs = [&](const std::string& name) {
      return differ_in(one, other, name, depth - 1);
    };
    const bool is_tagged =
        std::ranges::any_of(one.required, differs) || std::ranges::any_of(other.required, differs);
    return is_tagged ? types & ~kObject : types;
  }

  const std::vector<Shape>& property(const Shape& shape, const std::string& name) {
    return shapes_.of(shapes_.of_property(shape, name, Match::kSurely));
  }

  bool differ_in(const Shape& one, const Shape& other, const std::string& name, int depth) {
    const std::vector<Shape>& others = property(other, name);
    return std::ranges::all_of(property(one, name), [&](const Shape& own) {
      return std::ranges::all_of(others,
                                 [&](const Shape& its) { return are_apart(own, its, depth); });
    });
  }

  /// A discriminator that has a default is not required, though it alone tells the branches apart.
  bool require_tag(Shape& shape, const Shape& other) {
    for (const auto& [node, properties] : shape.all("properties")) {
      for (const auto& [name, schema] : properties->get_ref<const Json::object_t&>()) {
        const std::vector<Shape>& values = property(shape, name);
        if (values.size() != 1 || shape.banned.contains(name)) continue;
        if (const auto& tags = values[0].literals; !tags || tags->empty()) continue;
        if (property(other, name).empty() || !differ_in(shape, other, name, 0)) continue;
        shape.required.insert(name);
        return true;
      }
    }
    return false;
  }

  /// Leaves out a property that `other` requires: one that the shape does not declare, or the only
  /// one that `other` asks for.
  bool ban_property(Shape& shape, const Shape& other) {
    const auto declarations = shape.all("properties");
    for (const Node node : other.nodes) shapes_.document().spend(node->size() / 16);
    for (const auto& [node, properties] : declarations)
      shapes_.document().spend(other.required.size() * properties->size() / 16);
    const bool is_only_demand = other.required.size() == 1 && other.all("properties").empty();
    for (const std::string& name : other.required) {
      const auto declares = [&](const auto& found) { return found.second->contains(name); };
      if (shape.required.contains(name)) continue;
      if (!is_only_demand && std::ranges::any_of(declarations, declares)) continue;
      shape.banned.insert(name);
      return true;
    }
    return false;
  }

  Shapes& shapes_;
};

}  // namespace

void apply_exclusions(Shapes& shapes, Shape& shape) {
  // Each branch is compared with each other one, unless there are very many.
  constexpr std::size_t kMaxCompared = 300;
  Separator separator(shapes);
  for (const auto& [owner, taken] : shape.exclusions) {
    const std::string_view name = taken ? "oneOf" : "not";
    const Json& excluded = *keyword(owner, name);
    const std::size_t count = taken ? excluded.size() : 1;
    bool holds = count <= kMaxCompared;
    for (std::size_t i = 0; i < count && count <= kMaxCompared; ++i) {
      if (taken == i) continue;
      for (const Shape& other : shapes.of({taken ? &excluded[i] : &excluded}))
        holds &= separator.separate(shape, other);
    }
    if (!holds) shapes.document().name_unenforced(owner, name);
  }
}

}  // namespace baton::schema
