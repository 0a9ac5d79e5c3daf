// jinja2's tests, as in `x is defined`.

#include "jinja/builtins.h"
#include "jinja/operators.h"
#include "jinja/print.h"

namespace baton::jinja {
namespace {

template <typename T>
Value has_type(Self self, With /*with*/) {
  return self.is<T>();
}

template <bool (*accept)(std::partial_ordering)>
Value has_order(Self self, With with) {
  return accept(compare(self, with.need(0, "other")));
}

bool below(std::partial_ordering order) { return order < 0; }
bool not_above(std::partial_ordering order) { return order <= 0; }
bool above(std::partial_ordering order) { return order > 0; }
bool not_below(std::partial_ordering order) { return order >= 0; }

Value is_equal(Self self, With with) { return equal(self, with.need(0, "other")); }
Value is_unequal(Self self, With with) { return !equal(self, with.need(0, "other")); }

Value is_same(Self self, With with) {
  const Value& other = with.need(0, "other");
  if (self.is<ListPtr>()) return self.if_list() == other.if_list();
  if (self.is<DictPtr>()) return self.if_dict() == other.if_dict();
  return !self.is<Undefined>() && self.type_name() == other.type_name() && equal(self, other);
}

bool can_iterate(const Value& value) {
  return value.is<Text>() || value.is<ListPtr>() || value.is<DictPtr>() || value.is<Undefined>();
}

Value ask_text(const Value& value, std::string_view method) {
  return find_in(string_methods(), method)(to_text(value), {});
}

}  // namespace

Builtin find_test(std::string_view name) {
  static const Builtins kTests = {
      {"undefined", has_type<Undefined>},
      {"none", has_type<None>},
      {"boolean", has_type<bool>},
      {"integer", has_type<Int>},
      {"float", has_type<double>},
      {"string", has_type<Text>},
      {"mapping", has_type<DictPtr>},
      {"defined", [](Self self, With) -> Value { return !self.is<Undefined>(); }},
      {"true", [](Self self, With) -> Value { return self.is<bool>() && self.truthy(); }},
      {"false", [](Self self, With) -> Value { return self.is<bool>() && !self.truthy(); }},
      {"number", [](Self self, With) -> Value { return self.is_number(); }},
      {"iterable", [](Self self, With) -> Value { return can_iterate(self); }},
      {"sequence",
       [](Self self, With) -> Value {
         return self.is<ListPtr>() ? self.if_list()->indexable() : can_iterate(self);
       }},
      {"callable",
       [](Self self, With) -> Value {
         return self.is<ObjectPtr>() ? self.if_object()->callable() : self.is<Undefined>();
       }},
      {"escaped",
       [](Self self, With) -> Value { return self.is<Text>() && self.text().is_markup(); }},
      {"lower", [](Self self, With) { return ask_text(self, "islower"); }},
      {"upper", [](Self self, With) { return ask_text(self, "isupper"); }},
      {"odd", [](Self self, With) -> Value { return equal(modulo(self, 2), 1); }},
      {"even", [](Self self, With) -> Value { return equal(modulo(self, 2), 0); }},
      {"divisibleby",
       [](Self self, With with) -> Value { return equal(modulo(self, with.need(0, "num")), 0); }},
      {"in", [](Self self, With with) -> Value { return contains(with.need(0, "seq"), self); }},
      {"filter",
       [](Self self, With) -> Value { return find_filter(to_text(self).view()) != nullptr; }},
      {"test", [](Self self, With) -> Value { return find_test(to_text(self).view()) != nullptr; }},
      {"sameas", is_same},
      {"==", is_equal},
      {"eq", is_equal},
      {"equalto", is_equal},
      {"!=", is_unequal},
      {"ne", is_unequal},
      {"<", has_order<below>},
      {"lt", has_order<below>},
      {"lessthan", has_order<below>},
      {"<=", has_order<not_above>},
      {"le", has_order<not_above>},
      {">", has_order<above>},
      {"gt", has_order<above>},
      {"greaterthan", has_order<above>},
      {">=", has_order<not_below>},
      {"ge", has_order<not_below>},
  };
  return find_in(kTests, name);
}

}  // namespace baton::jinja
