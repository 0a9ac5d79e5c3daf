#pragma once

// The Hub's own layout of downloads on disk, which other tools share.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "model/shards.h"

namespace baton {

/// As HF_HOME has it.
std::filesystem::path hub_home();

/// Where downloads are looked for. New ones go to the first. Follows LLAMA_CACHE, HF_HUB_CACHE,
/// HUGGINGFACE_HUB_CACHE and HF_HOME.
std::vector<std::filesystem::path> shared_hub_roots();
/// For the downloads that Baton may delete.
std::filesystem::path own_hub_root(const std::filesystem::path& cache_dir);

/// The folder of `owner/name` under a root. Throws `kInvalidArgument` for any other name.
std::filesystem::path repository_folder(const std::string& repository);
std::optional<std::filesystem::path> main_snapshot(const std::filesystem::path& folder);

/// The cached GGUF file, or else the cached snapshot if it has all that an import needs.
std::optional<std::filesystem::path> cached_in(const std::filesystem::path& folder,
                                               std::string_view quantization, GgufPart part);

/// As `choose_gguf`, but projectors are small, and most come in floats.
std::optional<std::string> choose_part(std::span<const std::string> models,
                                       std::string_view quantization, GgufPart part);

/// True for a name that is safe as one part of a path and, but for its spaces, of a URL.
bool is_plain_name(std::string_view name, std::string_view marks = "-_.");

}  // namespace baton
