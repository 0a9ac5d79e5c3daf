#pragma once

#include "baton/options.h"

namespace baton {

/// Throws `kInvalidArgument` for a mistake. Call it before anything slow, such as a download.
void check_options(const EngineOptions& options);

}  // namespace baton
