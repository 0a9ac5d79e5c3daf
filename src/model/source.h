#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "baton/options.h"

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

/// Downloads and converts the model, unless it is a GGUF file or that was done before.
LocalModel resolve_model(const ModelOptions& options, const ProgressCallback& on_progress);

/// The same for `ImageOptions::projector`.
std::filesystem::path resolve_projector(const std::string& source,
                                        const ProgressCallback& on_progress);

}  // namespace baton
