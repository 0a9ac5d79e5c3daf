// Looking into values: the second half of operators.h.

#include <algorithm>

#include "jinja/builtins.h"
#include "jinja/characters.h"
#include "jinja/operators.h"
#include "jinja/string_ops.h"

namespace baton::jinja {
namespace {

Items slice_items(const Items& items, const Value& start, const Value& stop, std::int64_t step) {
  const std::int64_t size = std::ssize(items);
  const std::int64_t low = step > 0 ? 0 : -1;
  const std::int64_t high = size + low;
  const auto bound = [&](const Value& given, std::int64_t fallback) {
    if (given.is<None>()) return fallback;
    return std::clamp(given.count() + (given.count() < 0 ? size : 0), low, high);
  };
  const std::int64_t first = bound(start, step > 0 ? low : high);
  const std::int64_t end = bound(stop, step > 0 ? high : low);
  Items chosen;
  chosen.reserve(std::max<std::int64_t>((end - first) / step + 1, 0));
  for (std::int64_t i = first; step > 0 ? i < end : i > end; i += step) chosen.push_back(items[i]);
  return chosen;
}

Value char_at(const Text& text, std::int64_t index) {
  const std::size_t begin = char_offset(text.view(), index);
  if (begin == text.size()) return {};
  if (index < 0 && begin == 0 && std::cmp_greater(-index, count_chars(text.view()))) return {};
  std::size_t end = begin;
  next_char(text.view(), end);
  return text.slice(begin, end);
}

}  // namespace

ListPtr iterate(const Value& value) {
  if (List* list = value.if_list()) {
    if (list->flavor == Flavor::kGenerator) return make_list(std::exchange(list->items, {}));
    return std::static_pointer_cast<List>(list->shared_from_this());
  }
  return make_list(items_of(value));
}

Items items_of(const Value& value) {
  Items items;
  if (List* list = value.if_list()) {
    spend(list->items.size());
    return list->flavor == Flavor::kGenerator ? std::exchange(list->items, {}) : list->items;
  }
  if (const Dict* dict = value.if_dict()) {
    for (const auto& entry : dict->entries()) items.push_back(entry.first);
  } else if (const Text* text = value.if_text()) {
    const std::size_t count = count_chars(text->view());
    check_item_count(count);
    items.reserve(count);
    for (std::size_t end = 0; end < text->size();) {
      const std::size_t begin = end;
      next_char(text->view(), end);
      items.emplace_back(text->slice(begin, end).as_markup(false));
    }
  } else if (!value.is<Undefined>()) {
    value.wrong_type("something iterable");
  }
  return items;
}

Items unpack(const Value& value, std::size_t count) {
  Items items = items_of(value);
  if (items.size() != count) reject("expected {} values to unpack, not {}", count, items.size());
  return items;
}

std::size_t length_of(const Value& value) {
  if (const Text* text = value.if_text()) return count_chars(text->view());
  if (const Dict* dict = value.if_dict()) return dict->entries().size();
  const List* list = value.if_list();
  if (list != nullptr && list->flavor != Flavor::kGenerator) return list->items.size();
  if (!value.is<Undefined>()) value.wrong_type("something with a length");
  return 0;
}

Value get_member(const Value& value, std::string_view name) {
  if (const Dict* dict = value.if_dict()) {
    const Value* item = dict->find(name);
    return item != nullptr ? *item : Value();
  }
  if (Object* object = value.if_object()) return object->attribute(name);
  value.require_defined();
  // The pairs that `groupby` makes.
  const List* pair = value.if_list();
  if (pair != nullptr && pair->flavor == Flavor::kTuple && pair->items.size() == 2) {
    if (name == "grouper") return pair->items[0];
    if (name == "list") return pair->items[1];
  }
  return {};
}

Value get_attribute(const Value& value, std::string_view name) {
  if (const Builtin method = find_method(value, name)) return bind_builtin(method, value);
  // As in jinja2's sandbox, these hide the items of the same name.
  if (find_mutator(value, name) != nullptr) return {};
  return get_member(value, name);
}

Value get_item(const Value& value, const Value& key) {
  if (const Text* name = key.if_text()) {
    Value member = get_member(value, name->view());
    if (!member.is<Undefined>()) return member;
    const Builtin method = find_method(value, name->view());
    return method != nullptr ? bind_builtin(method, value) : member;
  }
  value.require_defined();
  if (const Dict* dict = value.if_dict()) {
    if (key.is<DictPtr>() || (key.is<ListPtr>() && key.if_list()->flavor != Flavor::kTuple))
      return {};
    const Value* item = dict->find(key);
    return item != nullptr ? *item : Value();
  }
  if (!key.is_integral()) return {};
  if (const Text* text = value.if_text()) return char_at(*text, key.count());
  const List* list = value.if_list();
  if (list == nullptr || !list->indexable()) return {};
  const std::int64_t index = key.count() + (key.count() < 0 ? std::ssize(list->items) : 0);
  return index >= 0 && index < std::ssize(list->items) ? list->items[index] : Value();
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const std::int64_t stride = step.is<None>() ? 1 : step.count();
  if (stride == 0) reject("a slice's step cannot be zero");
  if (const Text* text = value.if_text()) {
    if (stride != 1) return join(slice_items(items_of(value), start, stop, stride), Text());
    const std::size_t begin = start.is<None>() ? 0 : char_offset(text->view(), start.count());
    const std::size_t end =
        stop.is<None>() ? text->size() : char_offset(text->view(), stop.count());
    return text->slice(begin, std::max(begin, end));
  }
  const List* list = value.if_list();
  if (list == nullptr || !list->indexable()) value.wrong_type("a list or a string to slice");
  return make_list(slice_items(list->items, start, stop, stride), list->flavor);
}

}  // namespace baton::jinja
