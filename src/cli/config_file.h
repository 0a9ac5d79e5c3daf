#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/sources.h"

namespace baton::cli {

/// What a TOML file gives `command`, weakest first. A mistake throws `kInvalidArgument` with the
/// file and the line.
std::vector<Given> read_config_file(const std::string& path, const Subcommand& command,
                                    const Subcommands& all);

/// Every setting's value and its source, as TOML that `read_config_file` takes. The values must
/// have been stored, which checks them.
std::string format_config(const Subcommand& command, std::span<const Given> given);

}  // namespace baton::cli
