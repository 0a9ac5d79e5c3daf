#pragma once

#include <string>

#include "cli/settings.h"

namespace baton::cli {

/// `baton service`. Returns what to print.
std::string manage_service(const ServiceSettings& settings);

}  // namespace baton::cli
