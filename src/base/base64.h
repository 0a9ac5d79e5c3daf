#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace baton {

std::string encode_base64(std::span<const char> bytes);

/// Takes either alphabet, with or without padding and line breaks.
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace baton
