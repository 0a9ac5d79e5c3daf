#pragma once

#include "cli/config_file.h"
#include "cli/settings.h"

namespace baton::cli {

/// Applies the settings that change others.
void combine_settings(ServeSettings& serve);

/// If the settings ask for several models, gives `serve` one for each table and one for `-m`, and
/// leaves in its own options only what they all have in common. `given` has been stored there.
void add_model_tables(ServeSettings& serve, const std::vector<Given>& given,
                      const ModelTables& tables);

}  // namespace baton::cli
