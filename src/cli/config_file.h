#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/sources.h"

namespace baton::cli {

/// The `[models.NAME]` tables, by name.
using ModelTables = std::map<std::string, std::vector<Given>>;

struct ConfigFile {
  /// The weakest first.
  std::vector<Given> given;
  ModelTables models;
};

/// What a TOML file gives `command`. A mistake throws `kInvalidArgument` with the
/// file and the line.
ConfigFile read_config_file(const std::string& path, const Subcommand& command,
                            const Subcommands& all);

/// Every setting's value and its source, as TOML that `read_config_file` takes. The values must
/// have been stored, which checks them.
std::string format_config(const Subcommand& command, const ConfigFile& settings);

}  // namespace baton::cli
