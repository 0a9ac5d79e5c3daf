#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "baton/options.h"
#include "model/shards.h"

namespace baton {

struct HubRequest {
  /// `owner/name`.
  std::string repository;
  /// See `choose_gguf`.
  std::string quantization;
  GgufPart part = GgufPart::kModel;
  std::filesystem::path cache_dir;
  /// See `ModelOptions`.
  bool downloads_to_cache_dir = false;
};

/// Gets a model from the Hugging Face Hub. Returns its GGUF file, or else the folder with the
/// safetensors to import. A projector is always a GGUF file. A model that is cached (see
/// hub_cache.h) is used without the network.
///
/// Follows HF_TOKEN, HF_TOKEN_PATH, HF_ENDPOINT and HF_HUB_OFFLINE.
std::filesystem::path fetch_from_hub(const HubRequest& request,
                                     const ProgressCallback& on_progress);
/// What that would find in the cache.
std::optional<std::filesystem::path> find_in_hub_cache(const HubRequest& request);
bool is_hub_offline();

struct HubPreview {
  struct Variant {
    /// In the repository. Of shards, it is the first, and `bytes` is of all.
    std::string file;
    std::uint64_t bytes = 0;
  };

  /// The repository's GGUF models, the smallest first, and the one that would be fetched.
  std::vector<Variant> variants;
  Variant chosen;
};

/// Puts the chosen model's files into `folder`, with their headers but no weights. Nothing if the
/// repository has no such GGUF model.
std::optional<HubPreview> preview_from_hub(const HubRequest& request,
                                           const std::filesystem::path& folder,
                                           const ProgressCallback& on_progress);

}  // namespace baton
