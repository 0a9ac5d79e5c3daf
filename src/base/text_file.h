#pragma once

#include <filesystem>
#include <string>

namespace baton {

/// A small file that a person wrote, or a pipe, as UTF-8 with `\n` ending its lines. It may be
/// UTF-8, or UTF-16 with a byte order mark. Throws `kInvalidArgument` with the path and the cause.
std::string read_edited_text(const std::filesystem::path& path);

}  // namespace baton
