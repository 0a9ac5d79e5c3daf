#pragma once

#include <filesystem>
#include <string>

#include "baton/options.h"

namespace baton {

/// The folder that holds the files needed to import `repository` (`owner/name`) from the Hugging
/// Face Hub. They are kept in the Hub's own cache, in its layout, so that other tools share
/// them. A model that is there already is used without the network.
///
/// Follows HF_TOKEN, HF_ENDPOINT, HF_HUB_CACHE, HF_HOME and HF_HUB_OFFLINE.
std::filesystem::path fetch_from_hub(const std::string& repository,
                                     const ProgressCallback& on_progress);

}  // namespace baton
