#pragma once

#include <optional>
#include <string_view>

namespace baton {

/// For a file that is not what its name says: what its first bytes show it to be, and the remedy.
std::optional<std::string_view> sniff_wrong_file(std::string_view start);

}  // namespace baton
