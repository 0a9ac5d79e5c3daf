#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "jinja/builtins.h"
#include "jinja/format.h"
#include "jinja/operators.h"
#include "jinja/print.h"
#include "jinja/string_ops.h"

namespace baton::jinja {
namespace {

Value generator_of(Items items) { return make_list(std::move(items), Flavor::kGenerator); }

Value fold_case(const Value& value, bool case_sensitive) {
  return case_sensitive || !value.is<Text>() ? value : recase(value.text(), Casing::kLower);
}

/// Of each item, what a filter's `attribute` names: `none` for the item itself, an index, or a path
/// such as `function.name`.
Items pluck(Items items, const Value& attribute, bool case_sensitive = true,
            const Value& fallback = None{}) {
  Items path;
  if (attribute.is<Text>()) {
    path = split(attribute.text(), Text("."), -1, Side::kLeft);
    for (Value& part : path)
      if (const auto index = read_integer(part.text().view(), 10)) part = *index;
  } else if (!attribute.is<None>()) {
    path = {attribute};
  }
  for (Value& item : items) {
    spend(1 + 2 * path.size());
    for (const Value& part : path) {
      item = get_item(item, part);
      if (item.is<Undefined>() && !fallback.is<None>()) item = fallback;
    }
    item = fold_case(item, case_sensitive);
  }
  return items;
}

Items sorted_by(const Items& items, const Items& keys, bool reverse) {
  Vector<std::size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](std::size_t a, std::size_t b) {
    spend(2);
    return std::is_lt(reverse ? compare(keys[b], keys[a]) : compare(keys[a], keys[b]));
  });
  Items sorted;
  sorted.reserve(items.size());
  for (const std::size_t i : order) sorted.push_back(items[i]);
  return sorted;
}

Value filter_sort(Self self, With with) {
  const Items items = items_of(self);
  const Value attribute = with.get(2, "attribute");
  Items keys;
  for (std::size_t i = 0; i < items.size(); ++i) keys.emplace_back(make_list({}));
  for (const Value& path : attribute.is<Text>()
                               ? split(attribute.text(), Text(","), -1, Side::kLeft)
                               : Items{attribute}) {
    const Items column = pluck(items, path, with.flag(1, "case_sensitive"));
    for (std::size_t i = 0; i < items.size(); ++i) keys[i].if_list()->items.push_back(column[i]);
  }
  return make_list(sorted_by(items, keys, with.flag(0, "reverse")));
}

Value filter_dictsort(Self self, With with) {
  if (!self.is<DictPtr>()) self.wrong_type("a dict to sort");
  const Text by = with.get(1, "by", Text("key")).text();
  if (by.view() != "key" && by.view() != "value") reject("a dict is sorted by 'key' or 'value'");
  const Items pairs = self.if_dict()->items();
  const Items keys = pluck(pairs, by.view() == "key" ? 0 : 1, with.flag(0, "case_sensitive"));
  return make_list(sorted_by(pairs, keys, with.flag(2, "reverse")));
}

Value filter_groupby(Self self, With with) {
  const auto keys_of = [&](const Items& items, bool case_sensitive) {
    return pluck(items, with.need(0, "attribute"), case_sensitive, with.get(1, "default"));
  };
  const bool case_sensitive = with.flag(2, "case_sensitive");
  Items items = items_of(self);
  items = sorted_by(items, keys_of(items, case_sensitive), false);
  const Items keys = keys_of(items, case_sensitive);
  const Items names = keys_of(items, true);
  Items groups;
  ListPtr members;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i == 0 || !equal(keys[i], keys[i - 1])) {
      members = make_list({});
      groups.emplace_back(make_list({names[i], members}, Flavor::kTuple));
    }
    members->items.push_back(items[i]);
  }
  return make_list(std::move(groups));
}

Value filter_unique(Self self, With with) {
  const Items items = items_of(self);
  const Items keys = pluck(items, with.get(1, "attribute"), with.flag(0, "case_sensitive"));
  const DictPtr seen = make<Dict>();
  Items kept;
  for (std::size_t i = 0; i < items.size(); ++i) {
    seen->set(keys[i], None{});
    if (seen->entries().size() > kept.size()) kept.push_back(items[i]);
  }
  return generator_of(std::move(kept));
}

template <bool largest>
Value filter_extreme(Self self, With with) {
  const Items items = items_of(self);
  const Items keys = pluck(items, with.get(1, "attribute"), with.flag(0, "case_sensitive"));
  const auto best = std::ranges::min_element(
      keys, [](Self a, Self b) { return std::is_lt(largest ? compare(b, a) : compare(a, b)); });
  return items.empty() ? Value() : items[best - keys.begin()];
}

Builtin need_builtin(Builtin (*find)(std::string_view), std::string_view kind, const Value& name) {
  check_depth();
  const Builtin found = find(name.text().view());
  if (found == nullptr)
    reject("there is no {} '{}'", kind, printable(name.text().view().substr(0, 40)));
  return found;
}

Value filter_map(Self self, With with) {
  if (!self.truthy()) return generator_of({});
  Items items = items_of(self);
  if (with.positional.empty()) {
    return generator_of(
        pluck(std::move(items), with.need(0, "attribute"), true, with.get(1, "default")));
  }
  const Builtin filter = need_builtin(find_filter, "filter", with.positional[0]);
  const Arguments rest = with.after(1);
  for (Value& item : items) item = filter(item, rest);
  return generator_of(std::move(items));
}

template <bool wanted, bool by_attribute>
Value filter_select(Self self, With with) {
  if (!self.truthy()) return generator_of({});
  const Items items = items_of(self);
  const Items keys = by_attribute ? pluck(items, with.need(0, "attribute")) : items;
  const std::size_t at = by_attribute ? 1 : 0;
  const Builtin test =
      at < with.positional.size() ? need_builtin(find_test, "test", with.positional[at]) : nullptr;
  const Arguments rest = with.after(at + 1);
  Items kept;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if ((test != nullptr ? test(keys[i], rest) : keys[i]).truthy() == wanted)
      kept.push_back(items[i]);
  }
  return generator_of(std::move(kept));
}

Value filter_first(Self self, With /*with*/) {
  if (self.is<Text>()) return get_item(self, 0);
  List* list = self.if_list();
  if (list != nullptr && list->flavor == Flavor::kGenerator && !list->items.empty()) {
    spend(list->items.size());
    Value first = std::move(list->items.front());
    list->items.erase(list->items.begin());
    return first;
  }
  const ListPtr all = iterate(self);
  return all->items.empty() ? Value() : all->items.front();
}

Value filter_last(Self self, With /*with*/) {
  if (self.is<Text>()) return get_item(self, -1);
  const ListPtr all = iterate(self);
  return all->items.empty() ? Value() : all->items.back();
}

Value filter_reverse(Self self, With /*with*/) {
  if (self.is<Text>()) return get_slice(self, None{}, None{}, -1);
  Items items = items_of(self);
  std::ranges::reverse(items);
  const bool generator = self.is<ListPtr>() && self.if_list()->flavor == Flavor::kGenerator;
  return make_list(std::move(items), generator ? Flavor::kList : Flavor::kGenerator);
}

Value filter_batch(Self self, With with) {
  const std::int64_t size = with.need(0, "linecount").count();
  if (size <= 0) reject("a batch needs at least one item");
  Items rows;
  for (const Value& item : items_of(self)) {
    if (rows.empty() || std::ssize(rows.back().if_list()->items) == size)
      rows.emplace_back(make_list({}));
    rows.back().if_list()->items.push_back(item);
  }
  if (const Value fill = with.get(1, "fill_with"); !fill.is<None>() && !rows.empty()) {
    check_item_count(size);
    rows.back().if_list()->items.resize(size, fill);
  }
  return generator_of(std::move(rows));
}

Value filter_slice(Self self, With with) {
  const Items items = items_of(self);
  const std::int64_t count = with.need(0, "slices").count();
  if (count <= 0) reject("there must be at least one slice");
  check_item_count(count);
  const Value fill = with.get(1, "fill_with");
  Items columns;
  auto begin = items.begin();
  for (std::int64_t i = 0; i < count; ++i) {
    const bool longer = i < std::ssize(items) % count;
    const auto end = begin + std::ssize(items) / count + (longer ? 1 : 0);
    Items column(std::exchange(begin, end), end);
    if (!longer && !fill.is<None>()) column.push_back(fill);
    columns.emplace_back(make_list(std::move(column)));
  }
  return generator_of(std::move(columns));
}

Value filter_length(Self self, With /*with*/) { return length_of(self); }

}  // namespace

const Builtins& list_filters() {
  static const Builtins kFilters = {
      {"length", filter_length},
      {"count", filter_length},
      {"first", filter_first},
      {"last", filter_last},
      {"reverse", filter_reverse},
      {"sort", filter_sort},
      {"dictsort", filter_dictsort},
      {"groupby", filter_groupby},
      {"unique", filter_unique},
      {"min", filter_extreme<false>},
      {"max", filter_extreme<true>},
      {"map", filter_map},
      {"select", filter_select<true, false>},
      {"reject", filter_select<false, false>},
      {"selectattr", filter_select<true, true>},
      {"rejectattr", filter_select<false, true>},
      {"batch", filter_batch},
      {"slice", filter_slice},
      {"list", [](Self self, With) -> Value { return make_list(items_of(self)); }},
      {"items",
       [](Self self, With) {
         if (self.is<Undefined>()) return generator_of({});
         if (!self.is<DictPtr>()) self.wrong_type("a dict to take items from");
         return generator_of(self.if_dict()->items());
       }},
      {"join",
       [](Self self, With with) -> Value {
         return join(pluck(items_of(self), with.get(1, "attribute")),
                     to_text(with.get(0, "d", Text())));
       }},
      {"sum",
       [](Self self, With with) {
         const Items items = pluck(items_of(self), with.get(0, "attribute"));
         return std::accumulate(items.begin(), items.end(), with.get(1, "start", 0), add);
       }},
  };
  return kFilters;
}

}  // namespace baton::jinja
