#pragma once

#include <string>

#include "cli/settings.h"

namespace baton::cli {

/// What the settings mean for a pool of several models.
ModelPoolOptions pool_options(const ServeSettings& serve);

/// Of several models, those of the one that `baton plan` names.
EngineOptions options_to_plan(const PlanSettings& plan);

/// `baton list`, `show` and `rm`.
std::string manage_models(CatalogSettings settings);
/// `baton ps`.
std::string list_running(const RunningSettings& settings);

}  // namespace baton::cli
