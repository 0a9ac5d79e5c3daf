#pragma once

// The models that are on this machine already, whoever has put them there.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

struct StoredModel {
  std::string name;
  /// "baton", "huggingface", "ollama", "lm-studio", "llama.cpp" or "folder". Only the first kind is
  /// Baton's to delete.
  std::string origin;
  /// A GGUF file or its first shard; or, in a user's folder, perhaps safetensors.
  std::filesystem::path path;
  /// Empty if there is none beside it.
  std::filesystem::path projector;

  bool is_own() const { return origin == "baton"; }
  /// Those that `path` stands for.
  std::vector<std::filesystem::path> files() const;
  std::uint64_t bytes() const;
};

/// In the caches of Baton, Hugging Face, Ollama, LM Studio and llama.cpp. What cannot be read is
/// left out, and so is a later model of the same name.
std::vector<StoredModel> downloaded_models(const std::filesystem::path& cache_dir);

/// As llama-server's `--models-dir`: a file by its stem, and a folder of one model by its name.
std::vector<StoredModel> models_in(const std::filesystem::path& folder);

/// The place in `names` of the one that `wanted` means. Case, `:latest` and a prefix for the Hub
/// make no difference, and a name with no tag means the first that has one.
std::optional<std::size_t> match_name(std::span<const std::string> names, std::string_view wanted);
std::optional<StoredModel> find_download(const std::filesystem::path& cache_dir,
                                         std::string_view name);

/// Notes that `conversion` was made of that repository, so that it serves without the download.
/// With `is_usual`, it has the type that is taken when none is named.
void record_conversion(const std::filesystem::path& cache_dir,
                       const std::filesystem::path& conversion, const std::string& repository,
                       bool is_usual);
std::optional<std::filesystem::path> find_conversion(const std::filesystem::path& cache_dir,
                                                     const std::string& repository,
                                                     std::string_view quantization);

/// Only for a model that `is_own`.
void delete_files(const std::filesystem::path& cache_dir, const StoredModel& model);

}  // namespace baton
