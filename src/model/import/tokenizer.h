#pragma once

#include <cstdint>
#include <filesystem>

#include "model/gguf_header.h"
#include "model/json_file.h"

namespace baton {

/// Writes the folder's tokenizer, padded to `size` tokens, and its chat template. Throws
/// `kBadModel` for a tokenizer that libllama would not follow.
void import_tokenizer(const std::filesystem::path& folder, const SortedJson& config,
                      std::int64_t size, const GgufHeader& header);

}  // namespace baton
