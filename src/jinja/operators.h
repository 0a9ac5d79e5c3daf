#pragma once

// Python's operators, and jinja2's rules for looking into a value.

#include <compare>
#include <cstddef>
#include <string_view>

#include "jinja/value.h"

namespace baton::jinja {

using BinaryOperator = Value (*)(const Value&, const Value&);

/// For `+`, `~`, `<=`, `not in` and so on; null for anything else.
BinaryOperator find_operator(std::string_view symbol);

bool equal(const Value& a, const Value& b);
/// Throws for types that have no order.
std::partial_ordering compare(const Value& a, const Value& b);
bool contains(const Value& container, const Value& item);

Value add(const Value& a, const Value& b);
Value subtract(const Value& a, const Value& b);
Value multiply(const Value& a, const Value& b);
Value divide(const Value& a, const Value& b);
Value floor_divide(const Value& a, const Value& b);
Value modulo(const Value& a, const Value& b);
Value power(const Value& a, const Value& b);

/// What a loop over it would visit. A list is shared; a generator is used up.
ListPtr iterate(const Value& value);
/// The same as a copy, which nothing else can change.
Items items_of(const Value& value);
/// The same, and throws unless there are `count`.
Items unpack(const Value& value, std::size_t count);
std::size_t length_of(const Value& value);

/// `value.name` without methods: a dict's item or an object's attribute, else undefined.
Value get_member(const Value& value, std::string_view name);
/// `value.name`, where a method comes before an item.
Value get_attribute(const Value& value, std::string_view name);
/// `value[key]`, where an item comes before a method.
Value get_item(const Value& value, const Value& key);
/// `value[start:stop:step]`, with `none` for what is left out.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace baton::jinja
