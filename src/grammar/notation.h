#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace baton::schema {

/// An object's members between markers, as many models write a call's arguments. A string then
/// stands as it is. A member is: before_key KEY before_value VALUE after_value [KEY after_key].
/// All but the patterns are GBNF expressions.
struct Tags {
  std::string before_key;
  /// For a string, `before_value` and `after_value` with any text between.
  std::string any_text;
  std::string before_text;
  std::string after_text;
  std::string before_other;
  std::string after_other;
  /// Present if a member's end repeats its key.
  std::optional<std::string> after_key;
  std::string separator;
  /// A string may also be written as JSON, where the other values stand.
  bool takes_json_strings = false;
  /// The key of an array's items, if containers are written in tags too. Otherwise empty.
  std::string item_key;
};

/// How values are written. The default is JSON, with properties in their declared order.
struct Notation {
  /// The value is a call's arguments: an object, in which properties may come in any order.
  bool is_call = false;
  /// Properties that are not declared may be written unless the schema forbids them.
  bool is_open = false;
  /// `True`, `False` and `None` are allowed too, and Python's strings unless there is a `quote`.
  bool has_python = false;
  /// If not empty, strings stand between two of these as they are, and keys have no quotes.
  std::string quote;
  std::optional<Tags> tags;

  /// For keys that have no quotes: a regular expression for those that are not declared, and how a
  /// declared one is written.
  std::string key_pattern;
  std::function<std::string(const std::string&)> spell_key;
};

/// Where a value stands. Only a notation with tags has all three.
enum class Role { kInline, kArguments, kTagged };

}  // namespace baton::schema
