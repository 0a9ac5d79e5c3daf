#pragma once

// The tables of filters, tests, methods and global functions.

#include <optional>
#include <string_view>
#include <unordered_map>

#include "jinja/value.h"

namespace baton::jinja {

/// `self` is a filter's or a test's input, or a method's owner.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);
using Builtins = std::unordered_map<std::string_view, Builtin>;

/// Short names for the parameters in the tables.
using Self = const Value&;
using With = const Arguments&;

/// Each look-up gives null for an unknown name.
Builtin find_in(const Builtins& table, std::string_view name);
Builtin find_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_method(const Value& self, std::string_view name);
/// A method that changes its list or dict. jinja2's sandbox forbids these; here they can be called.
Builtin find_mutator(const Value& self, std::string_view name);

bool is_method_name(std::string_view name);
std::optional<Value> find_global(std::string_view name);

/// A value that can be called.
Value bind_builtin(Builtin function, Value self);

const Builtins& list_filters();
const Builtins& string_methods();

struct Range {
  Int start;
  Int step;
  Int count;
};

/// What `range` makes of its arguments.
Range range_of(const Arguments& with);

}  // namespace baton::jinja
