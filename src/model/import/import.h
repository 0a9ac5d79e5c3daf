#pragma once

#include <ggml.h>

#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "base/file.h"
#include "baton/options.h"

namespace baton {

/// The files beside the weights that an import reads, where they exist.
inline constexpr auto kImportFiles = std::to_array<std::string_view>(
    {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
     "chat_template.jinja", "model.safetensors.index.json", "modules.json", "1_Pooling/config.json",
     "processor_config.json", "chat_template.json", "additional_chat_templates/default.jinja",
     "additional_chat_templates/tool_use.jinja"});

/// The type that a name such as "Q8_0" stands for. Throws for any other.
ggml_type import_type(std::string_view name);

/// Throws unless the folder's config.json is of a family that can be imported. Returns the type
/// that suits that family.
ggml_type check_importable(const std::filesystem::path& folder);

/// What the folder recommends for sampling, by the keys that follow "general.sampling." in a GGUF
/// file.
std::map<std::string, double> recommended_sampling(const std::filesystem::path& folder);

/// Appends a Hugging Face model folder to `out` as a GGUF model called `name`. Matrices become
/// `type` where their width allows.
void import_safetensors(const std::filesystem::path& folder, const std::string& name,
                        ggml_type type, const File& out, const ProgressCallback& on_progress);

}  // namespace baton
