#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace baton {

/// Finds a member of a large object, such as a vocabulary, quickly, but forgets their order.
using SortedJson = nlohmann::json;

/// Parses JSON that describes a model. Throws `kBadModel` with `origin` and the fault's place.
SortedJson parse_model_json(std::string_view text, std::string_view origin);

/// The object in a file.
SortedJson read_json_object(const std::filesystem::path& path);

/// A member that is present and not null, or else null. Safe on any value.
const SortedJson& member(const SortedJson& object, std::string_view key);

template <typename Value>
Value member_or(const SortedJson& object, std::string_view key, const Value& fallback) {
  const SortedJson& found = member(object, key);
  return found.is_null() ? fallback : found.get<Value>();
}

}  // namespace baton
