#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "baton/options.h"
#include "model/shards.h"

namespace baton {

/// Gets `repository` (`owner/name`) from the Hugging Face Hub. Returns its GGUF file of that
/// quantization (see `choose_gguf`), or else the folder with the safetensors to import. A projector
/// is always a GGUF file. Files are kept in the Hub's own cache, in its layout, so that other tools
/// share them. A model that is there already is used without the network.
///
/// Follows HF_TOKEN, HF_ENDPOINT, HF_HUB_CACHE, HF_HOME and HF_HUB_OFFLINE.
std::filesystem::path fetch_from_hub(const std::string& repository, std::string_view quantization,
                                     GgufPart part, const ProgressCallback& on_progress);

/// Whether that would find the model in the cache.
bool is_in_hub_cache(const std::string& repository, std::string_view quantization);

}  // namespace baton
