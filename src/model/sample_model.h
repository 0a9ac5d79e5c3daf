#pragma once

#include <filesystem>

namespace baton {

inline constexpr int kSampleLayers = 3;

/// Writes a small Llama in Q8_0, with seeded random weights and no tokenizer. If it has experts,
/// every token goes through all, so that rounding cannot change the choice.
void write_sample_model(const std::filesystem::path& path, int experts = 0);

}  // namespace baton
