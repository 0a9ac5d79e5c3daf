#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace baton {

/// Objects keep their order, since templates print tools and schemas as they were written.
/// Finding a member takes time in proportion to their number.
using Json = nlohmann::ordered_json;

/// Takes linear time, whatever the text. Of a repeated key the last value counts, and half a
/// surrogate pair becomes U+FFFD. Throws `kInvalidArgument`, naming `what`, for bad JSON or nesting
/// past `kMaxJsonDepth`.
Json parse_json(std::string_view text, std::string_view what);

/// The same for text that a model wrote, and that may be anything. Absent unless it is an object.
std::optional<Json> parse_object(std::string_view text);

/// On one line. Never throws: text that is not UTF-8, such as a file's name, is mended.
std::string serialize(const Json& value);

}  // namespace baton
