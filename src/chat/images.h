#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "baton/generation.h"

namespace baton {

/// What stands for an image in a message's content is these around a digest of its bytes. So text
/// that looks like it can bring in only an image that the same chat has anyway.
inline constexpr std::string_view kImageMarkerStart = "<__image_";
inline constexpr std::string_view kImageMarkerEnd = "__>";

/// The tokens that take the place of each marker.
using ImageTokens = std::map<std::string, std::vector<Token>, std::less<>>;

}  // namespace baton
