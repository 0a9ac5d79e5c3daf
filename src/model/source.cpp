#include "model/source.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/sha256.h"
#include "base/text.h"
#include "model/hub.h"
#include "model/import/import.h"
#include "model/import/safetensors.h"
#include "model/shards.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// Raise it when the importer would write other bytes for the same files.
constexpr int kImportVersion = 1;

/// Changes when any file that an import reads does.
std::string fingerprint(const fs::path& folder) {
  std::vector<std::string> names = Safetensors::file_names(folder);
  names.insert(names.end(), kImportFiles.begin(), kImportFiles.end());
  Sha256 digest;
  for (const std::string& name : names) {
    if (!fs::is_regular_file(folder / name)) continue;
    const fs::path file = fs::canonical(folder / name);
    const auto changed = std::chrono::duration_cast<std::chrono::duration<std::int64_t, std::nano>>(
        fs::last_write_time(file).time_since_epoch());
    digest.update(fmt::format("{} {} {}\n", file.string(), fs::file_size(file), changed.count()));
  }
  // Release a3e3a84 left these out, so only its conversions of folders that have none still serve.
  for (const auto& [key, value] : recommended_sampling(folder)) digest.update(key);
  return digest.finish().substr(0, 12);
}

fs::path convert_once(const fs::path& folder, const std::string& name,
                      std::string_view quantization, const ModelOptions& options,
                      const ProgressCallback& on_progress) {
  const ggml_type usual = check_importable(folder);
  const ggml_type type = quantization.empty() ? usual : import_type(quantization);
  const fs::path target =
      cache_dir_or_default(options.cache_dir) / "models" / fmt::format("v{}", kImportVersion) /
      fmt::format("{}-{}-{}.gguf", name, ggml_type_name(type), fingerprint(folder));
  if (fs::exists(target)) return target;
  const File lock = File::append_to(target.parent_path() / ".lock");
  lock.lock();
  if (fs::exists(target)) return target;
  const File partial = File::append_to(target.parent_path() / "incomplete");
  try {
    partial.clear();
    import_safetensors(folder, name, type, partial, on_progress);
    partial.publish(target);
  } catch (...) {
    fs::remove(partial.path());
    throw;
  }
  return target;
}

/// The repository and the quantization of `hf:owner/name[:quant]`.
std::pair<std::string, std::string> split_hub_source(const std::string& source,
                                                     const std::string& fallback) {
  const std::size_t colon = source.find(':', 3);
  return {source.substr(3, colon - 3),
          colon == std::string::npos ? fallback : source.substr(colon + 1)};
}

LocalModel resolve(const std::string& source, const ModelOptions& options,
                   const ProgressCallback& on_progress) {
  if (source.starts_with("hf:")) {
    const auto [repository, quantization] = split_hub_source(source, options.quantization);
    const fs::path fetched =
        fetch_from_hub(repository, quantization, GgufPart::kModel, on_progress);
    if (!fs::is_directory(fetched)) return {fetched, repository};
    return {
        convert_once(fetched, fs::path(repository).filename(), quantization, options, on_progress),
        repository};
  }
  if (!fs::exists(source)) {
    fail(ErrorKind::kBadModel,
         "the model {} does not exist; give a GGUF file, a safetensors folder or hf:owner/name",
         source);
  }
  if (fs::is_directory(source)) {
    if (!fs::exists(fs::path(source) / "config.json")) {
      fail(ErrorKind::kBadModel,
           "the folder {} has no config.json; give a safetensors folder, or a GGUF file itself",
           source);
    }
    const std::string name = fs::canonical(source).filename();
    return {convert_once(source, name, options.quantization, options, on_progress), name};
  }
  if (!fs::is_regular_file(source))
    fail(ErrorKind::kBadModel, "the model {} is not a file", source);
  if (!options.quantization.empty()) {
    fail(ErrorKind::kInvalidArgument, "only safetensors can be quantized, and {} is a file",
         source);
  }
  const std::optional<ShardName> shard = ShardName::parse(fs::path(source).filename().string());
  return {source, shard ? shard->stem : fs::path(source).stem().string()};
}

LocalModel resolve_default(const ModelOptions& options, const ProgressCallback& on_progress) {
  const auto is_cached = [&](std::string_view source) {
    return is_in_hub_cache(std::string(source.substr(3)), options.quantization);
  };
  try {
    return resolve(std::string(kDefaultModel), options, on_progress);
  } catch (const Error& error) {
    if (is_cached(kDefaultModel) || !is_cached(kEarlierDefaultModel)) throw;
    log::warning("{}; taking the earlier default model, {}, from the cache", error.what(),
                 kEarlierDefaultModel);
    return resolve(std::string(kEarlierDefaultModel), options, on_progress);
  }
}

template <typename Work>
auto naming_files(const Work& work) {
  try {
    return work();
  } catch (const fs::filesystem_error& error) {
    fail(ErrorKind::kUnavailable, "cannot use {}: {}", error.path1().string(),
         error.code().message());
  }
}

}  // namespace

LocalModel resolve_model(const ModelOptions& options, const ProgressCallback& on_progress) {
  return naming_files([&] {
    return options.source.empty() ? resolve_default(options, on_progress)
                                  : resolve(options.source, options, on_progress);
  });
}

fs::path resolve_projector(const std::string& source, const ProgressCallback& on_progress) {
  return naming_files([&]() -> fs::path {
    if (fs::is_regular_file(source)) return source;
    if (!source.starts_with("hf:")) {
      fail(ErrorKind::kBadModel,
           "the projector {} is not a file; give a GGUF file or hf:owner/name", source);
    }
    const auto [repository, quantization] = split_hub_source(source, "");
    return fetch_from_hub(repository, quantization, GgufPart::kProjector, on_progress);
  });
}

}  // namespace baton
