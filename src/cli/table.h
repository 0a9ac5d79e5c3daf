#pragma once

#include <string>
#include <vector>

namespace baton::cli {

using Table = std::vector<std::vector<std::string>>;

/// Every row has as many cells as the first. Control characters are escaped.
std::string align_columns(Table rows);

}  // namespace baton::cli
