#pragma once

#include <string_view>

namespace baton {

/// Throws `kInvalidArgument` unless the file is a whole image of a size that may be decoded.
void check_image(std::string_view file);

}  // namespace baton
