#pragma once

#include <string>

#include "cli/settings.h"

namespace baton::cli {

/// `baton verify`. Returns the line to print, and throws unless the logits are equal.
std::string verify_split(const VerifySettings& settings, const ProgressCallback& on_progress);

}  // namespace baton::cli
