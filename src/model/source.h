#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "baton/options.h"
#include "model/hub.h"

namespace baton {

inline constexpr std::string_view kDefaultModel = "hf:ibm-granite/granite-4.0-350m";
/// The first release's default. It still serves set-ups that were made for it: those that name only
/// a draft, which must have its vocabulary, and those that have it cached and cannot download.
inline constexpr std::string_view kEarlierDefaultModel = "hf:HuggingFaceTB/SmolLM2-360M-Instruct";

struct LocalModel {
  /// A GGUF file.
  std::filesystem::path path;
  /// What to call it in replies.
  std::string name;
};

/// Nothing unless `source` is `hf:owner/name[:quant]`, the same without `hf:`, or an address on the
/// Hub.
std::optional<HubRequest> hub_request(std::string_view source, const ModelOptions& options);
/// Whether it can be served without the network.
bool is_downloaded(const HubRequest& request);

/// What to call the model before it has been fetched.
std::string name_of_source(const ModelOptions& options);

/// Downloads and converts the model, unless it is a GGUF file or that was done before.
LocalModel resolve_model(const ModelOptions& options, const ProgressCallback& on_progress,
                         GgufPart part = GgufPart::kModel);

/// The same for `ImageOptions::projector`.
std::filesystem::path resolve_projector(const std::string& source,
                                        const ProgressCallback& on_progress);

}  // namespace baton
