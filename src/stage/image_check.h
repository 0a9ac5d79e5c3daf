#pragma once

#include <string_view>

namespace baton {

/// Throws `kInvalidArgument` unless the file's header is that of an image which may be decoded.
void check_image(std::string_view file);

}  // namespace baton
