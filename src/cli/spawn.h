#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace baton::cli {

/// Starts a program, which is looked for on the path. With a `socket`, that is its standard input
/// and output, and it has a process group of its own. Returns the error number.
int spawn(std::vector<std::string> command, std::optional<int> socket, pid_t& process);

}  // namespace baton::cli
