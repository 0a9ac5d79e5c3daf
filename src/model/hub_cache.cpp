#include "model/hub_cache.h"

#include <algorithm>
#include <cctype>
#include <fstream>

#include "base/fail.h"
#include "base/machine.h"
#include "model/import/safetensors.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// The GGUF model of that quantization in a snapshot, if it has all its shards.
std::optional<fs::path> cached_gguf(const fs::path& folder, std::string_view quantization,
                                    GgufPart part) {
  std::vector<std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    files.push_back(entry.path().lexically_relative(folder));
  std::vector<std::string> models = gguf_models(files, part);
  const auto is_there = [&](const std::string& name) { return fs::exists(folder / name); };
  std::erase_if(models, [&](const std::string& model) {
    return !std::ranges::all_of(shard_names(model), is_there);
  });
  std::ranges::sort(models);
  const std::optional<std::string> chosen = choose_part(models, quantization, part);
  return chosen ? std::optional(folder / *chosen) : std::nullopt;
}

}  // namespace

bool is_plain_name(std::string_view name, std::string_view marks) {
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, [&](unsigned char c) {
    return std::isalnum(c) != 0 || marks.find(static_cast<char>(c)) != std::string_view::npos;
  });
}

std::optional<std::string> choose_part(std::span<const std::string> models,
                                       std::string_view quantization, GgufPart part) {
  const bool prefers_floats = part == GgufPart::kProjector && quantization.empty();
  if (auto found = choose_gguf(models, "F16"); found && prefers_floats) return found;
  return choose_gguf(models, quantization);
}

fs::path hub_home() {
  const auto home = environment_variable("HF_HOME");
  return home ? fs::path(*home) : user_cache_dir() / "huggingface";
}

std::vector<fs::path> shared_hub_roots() {
  std::vector<fs::path> roots;
  if (const auto llama = environment_variable("LLAMA_CACHE")) roots.emplace_back(*llama);
  const auto own = environment_variable("HF_HUB_CACHE");
  const auto chosen = own ? own : environment_variable("HUGGINGFACE_HUB_CACHE");
  roots.push_back(chosen ? fs::path(*chosen) : hub_home() / "hub");
  return roots;
}

fs::path own_hub_root(const fs::path& cache_dir) { return cache_dir / "hub"; }

fs::path repository_folder(const std::string& repository) {
  const std::size_t slash = repository.find('/');
  const std::string owner = repository.substr(0, slash);
  if (slash == std::string::npos || !is_plain_name(owner) ||
      !is_plain_name(repository.substr(slash + 1))) {
    fail(ErrorKind::kInvalidArgument, "'{:.200}' is not a repository; write hf:owner/name",
         repository);
  }
  return fmt::format("models--{}--{}", owner, repository.substr(slash + 1));
}

std::optional<fs::path> main_snapshot(const fs::path& folder) {
  std::string commit;
  std::ifstream(folder / "refs" / "main") >> commit;
  const fs::path snapshot = folder / "snapshots" / commit;
  std::error_code error;
  return is_plain_name(commit) && fs::is_directory(snapshot, error) ? std::optional(snapshot)
                                                                    : std::nullopt;
}

std::optional<fs::path> cached_in(const fs::path& folder, std::string_view quantization,
                                  GgufPart part) {
  std::optional<fs::path> snapshot = main_snapshot(folder);
  if (!snapshot) return std::nullopt;
  if (auto model = cached_gguf(*snapshot, quantization, part)) return model;
  if (part == GgufPart::kProjector) return std::nullopt;
  std::vector<std::string> needed = Safetensors::file_names(*snapshot);
  needed.insert(needed.end(), {"config.json", "tokenizer.json", "tokenizer_config.json"});
  if (fs::exists(*snapshot / "modules.json")) needed.emplace_back("1_Pooling/config.json");
  for (const std::string& name : needed) {
    if (!fs::exists(*snapshot / name)) return std::nullopt;
  }
  return snapshot;
}

}  // namespace baton
