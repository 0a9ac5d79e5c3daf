#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace baton {

using Json = nlohmann::json;

/// Parses JSON that describes a model. Throws `kBadModel` with `origin` and the fault's place.
Json parse_model_json(std::string_view text, std::string_view origin);

/// The object in a file.
Json read_json_object(const std::filesystem::path& path);

/// A member that is present and not null, or else null. Safe on any value.
const Json& member(const Json& object, std::string_view key);

template <typename Value>
Value member_or(const Json& object, std::string_view key, const Value& fallback) {
  const Json& found = member(object, key);
  return found.is_null() ? fallback : found.get<Value>();
}

}  // namespace baton
