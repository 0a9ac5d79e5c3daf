// The methods of lists and dicts.

#include <algorithm>

#include "jinja/builtins.h"
#include "jinja/operators.h"

namespace baton::jinja {
namespace {

std::int64_t position_in(Self self, const Value& wanted) {
  const Items& items = self.if_list()->items;
  const auto found = std::ranges::find_if(items, [&](Self it) { return equal(it, wanted); });
  if (found == items.end()) reject("the value is not in the list");
  return found - items.begin();
}

/// The items of a list that is about to get `added` more.
Items& growing(Self self, std::size_t added) {
  List& list = *self.if_list();
  check_item_count(list.items.size() + added);
  list.may_join_cycle();
  return list.items;
}

Value remove_at(Self self, std::int64_t index) {
  Items& items = self.if_list()->items;
  if (index < 0) index += std::ssize(items);
  if (index < 0 || index >= std::ssize(items)) reject("the index is out of range");
  spend(items.size() - index);
  Value removed = std::move(items[index]);
  items.erase(items.begin() + index);
  return removed;
}

const Builtins kListMethods = {
    {"index",
     [](Self self, With with) -> Value { return position_in(self, with.need(0, "value")); }},
    {"count",
     [](Self self, With with) -> Value {
       const Value& wanted = with.need(0, "value");
       return std::ranges::count_if(self.if_list()->items,
                                    [&](Self it) { return equal(it, wanted); });
     }},
    {"copy", [](Self self, With) -> Value { return make_list(items_of(self)); }},
};

const Builtins kListMutators = {
    {"append",
     [](Self self, With with) -> Value {
       growing(self, 1).push_back(with.need(0, "object"));
       return None{};
     }},
    {"extend",
     [](Self self, With with) -> Value {
       const Items more = items_of(with.need(0, "iterable"));
       std::ranges::copy(more, std::back_inserter(growing(self, more.size())));
       return None{};
     }},
    {"insert",
     [](Self self, With with) -> Value {
       Items& items = growing(self, 1);
       const std::int64_t size = std::ssize(items);
       const std::int64_t index = with.need(0, "index").count();
       spend(size);
       items.insert(
           items.begin() + std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size),
           with.need(1, "object"));
       return None{};
     }},
    {"pop", [](Self self, With with) { return remove_at(self, with.get(0, "index", -1).count()); }},
    {"remove",
     [](Self self, With with) -> Value {
       remove_at(self, position_in(self, with.need(0, "value")));
       return None{};
     }},
    {"reverse",
     [](Self self, With) -> Value {
       spend(self.if_list()->items.size());
       std::ranges::reverse(self.if_list()->items);
       return None{};
     }},
};

const Builtins kDictMethods = {
    {"get",
     [](Self self, With with) {
       const Value* value = self.if_dict()->find(with.need(0, "key"));
       return value != nullptr ? *value : with.get(1, "default");
     }},
    {"items",
     [](Self self, With) -> Value { return make_list(self.if_dict()->items(), Flavor::kView); }},
    {"keys", [](Self self, With) -> Value { return make_list(items_of(self), Flavor::kView); }},
    {"values",
     [](Self self, With) -> Value {
       Items values;
       for (const auto& entry : self.if_dict()->entries()) values.push_back(entry.second);
       return make_list(std::move(values), Flavor::kView);
     }},
    {"copy",
     [](Self self, With) -> Value {
       auto copy = make<Dict>();
       copy->update({{self}});
       return copy;
     }},
};

const Builtins kDictMutators = {
    {"update",
     [](Self self, With with) -> Value {
       self.if_dict()->may_join_cycle();
       self.if_dict()->update(with);
       return None{};
     }},
    {"setdefault",
     [](Self self, With with) {
       Dict& dict = *self.if_dict();
       if (const Value* known = dict.find(with.need(0, "key"))) return *known;
       dict.may_join_cycle();
       dict.set(with.need(0, "key"), with.get(1, "default"));
       return with.get(1, "default");
     }},
    {"pop",
     [](Self self, With with) {
       const Value* found = self.if_dict()->find(with.need(0, "key"));
       Value removed = found != nullptr ? *found : with.need(1, "default");
       self.if_dict()->erase(with.need(0, "key"));
       return removed;
     }},
};

}  // namespace

Builtin find_method(const Value& self, std::string_view name) {
  if (self.is<Text>()) return find_in(string_methods(), name);
  if (self.is<DictPtr>()) return find_in(kDictMethods, name);
  return self.is<ListPtr>() && self.if_list()->indexable() ? find_in(kListMethods, name) : nullptr;
}

Builtin find_mutator(const Value& self, std::string_view name) {
  if (self.is<DictPtr>()) return find_in(kDictMutators, name);
  const bool list = self.is<ListPtr>() && self.if_list()->flavor == Flavor::kList;
  return list ? find_in(kListMutators, name) : nullptr;
}

bool is_method_name(std::string_view name) {
  return string_methods().contains(name) || kListMethods.contains(name) ||
         kListMutators.contains(name) || kDictMethods.contains(name) ||
         kDictMutators.contains(name);
}

}  // namespace baton::jinja
