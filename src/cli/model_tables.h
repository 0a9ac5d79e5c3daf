#pragma once

#include "cli/config_file.h"
#include "cli/settings.h"

namespace baton::cli {

/// Applies the settings that change others.
void combine_settings(ServeSettings& serve);

/// What the model of `-m` is called among several. Empty if there is none.
std::string name_of_given_model(const ServeSettings& serve);

/// If the settings ask for several models, gives `serve` one for each table and one for `-m`, and
/// leaves in its own options only what they all have in common. `given` has been stored there.
void add_model_tables(ServeSettings& serve, const std::vector<Given>& given,
                      const ModelTables& tables);

/// Throws what any of the models' engines would for its options.
void check_settings(const ServeSettings& serve);

}  // namespace baton::cli
