#pragma once

#include <string>

#include "baton/options.h"

namespace baton::cli {

/// `baton plan`: what an engine with these options would do, as a table or as JSON.
std::string report_plan(const EngineOptions& options, bool as_json);

}  // namespace baton::cli
