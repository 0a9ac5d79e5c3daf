#include "model/source.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/sha256.h"
#include "base/text.h"
#include "model/hub_cache.h"
#include "model/import/import.h"
#include "model/import/safetensors.h"
#include "model/stored_models.h"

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

LocalModel resolve_hub(const HubRequest& request, const ModelOptions& options,
                       const ProgressCallback& on_progress) {
  const auto& [repository, quantization, part, cache_dir, is_own] = request;
  std::optional<fs::path> fetched = find_in_hub_cache(request);
  if (const auto converted =
          fetched ? std::nullopt : find_conversion(cache_dir, repository, quantization))
    return {*converted, repository};
  if (!fetched) fetched = fetch_from_hub(request, on_progress);
  if (!fs::is_directory(*fetched)) return {*fetched, repository};
  const fs::path converted =
      convert_once(*fetched, fs::path(repository).filename(), quantization, options, on_progress);
  record_conversion(
      cache_dir, converted, repository,
      quantization.empty() || import_type(quantization) == check_importable(*fetched));
  // No other tool has a use for this download.
  if (const fs::path own = own_hub_root(cache_dir) / repository_folder(repository);
      fetched->parent_path().parent_path() == own) {
    fs::remove_all(own);
  }
  return {converted, repository};
}

LocalModel resolve(const std::string& source, const ModelOptions& options, GgufPart part,
                   const ProgressCallback& on_progress) {
  const bool is_name = !source.starts_with("hf:") && !fs::exists(source);
  if (const auto stored = is_name && options.quantization.empty()
                              ? find_download(cache_dir_or_default(options.cache_dir), source)
                              : std::nullopt)
    return {stored->path, stored->name};
  if (std::optional<HubRequest> request = hub_request(source, options)) {
    request->part = part;
    return resolve_hub(*request, options, on_progress);
  }
  if (is_name) {
    fail(ErrorKind::kBadModel,
         "the model {} does not exist; give a GGUF file, a safetensors folder or hf:owner/name, or "
         "a name from `baton list`",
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
  return {source, model_stem(source)};
}

LocalModel resolve_default(const ModelOptions& options, const ProgressCallback& on_progress) {
  const auto is_cached = [&](std::string_view source) {
    const std::optional<HubRequest> request = hub_request(source, options);
    return request && is_downloaded(*request);
  };
  try {
    return resolve(std::string(kDefaultModel), options, GgufPart::kModel, on_progress);
  } catch (const Error& error) {
    if (is_cached(kDefaultModel) || !is_cached(kEarlierDefaultModel)) throw;
    log::warning("{}; taking the earlier default model, {}, from the cache", error.what(),
                 kEarlierDefaultModel);
    return resolve(std::string(kEarlierDefaultModel), options, GgufPart::kModel, on_progress);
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

std::optional<HubRequest> hub_request(std::string_view source, const ModelOptions& options) {
  std::string_view rest = source;
  bool is_marked = false;
  for (const std::string_view prefix : {"hf:", "https://", "www.", "hf.co/", "huggingface.co/"}) {
    if (!rest.starts_with(prefix)) continue;
    rest.remove_prefix(prefix.size());
    is_marked |= prefix.starts_with("hf") || prefix.starts_with("hug");
  }
  HubRequest request{.cache_dir = cache_dir_or_default(options.cache_dir),
                     .downloads_to_cache_dir = options.downloads_to_cache_dir};
  const std::size_t colon = rest.find(':');
  request.repository = rest.substr(0, colon);
  request.quantization =
      colon == std::string_view::npos ? options.quantization : rest.substr(colon + 1);
  if (request.quantization == "latest") request.quantization.clear();
  const std::vector<std::string> parts =
      split_trimmed(rest.substr(0, rest.find_first_of(":?#")), '/');
  if (!is_marked) {
    // Otherwise it is more likely a path with a slip in it.
    const bool is_repository = parts.size() == 2 && is_plain_name(parts[0]) &&
                               is_plain_name(parts[1]) && !parts[1].ends_with(".gguf") &&
                               !fs::exists(parts[0]);
    return is_repository ? std::optional(request) : std::nullopt;
  }
  if (source.starts_with("hf:") || parts.size() < 2) return request;
  // A page's address: OWNER/NAME, then perhaps tree, blob or resolve, a branch and a path.
  request.repository = parts[0] + '/' + parts[1];
  if (parts.size() > 4 && parts.back().ends_with(".gguf")) {
    const std::string file = fmt::format("{}", fmt::join(std::span(parts).subspan(4), "/"));
    request.quantization = shard_names(replaced(file, "%20", " ")).front();
  }
  return request;
}

std::string name_of_source(const ModelOptions& options) {
  if (options.source.empty()) return "";
  if (std::error_code ignored; !fs::exists(options.source, ignored)) {
    const std::optional<HubRequest> request = hub_request(options.source, options);
    return request ? request->repository : options.source;
  }
  return fs::is_directory(options.source) ? fs::canonical(options.source).filename().string()
                                          : model_stem(options.source);
}

bool is_downloaded(const HubRequest& request) {
  return find_in_hub_cache(request) ||
         find_conversion(request.cache_dir, request.repository, request.quantization);
}

LocalModel resolve_model(const ModelOptions& options, const ProgressCallback& on_progress,
                         GgufPart part) {
  return naming_files([&] {
    return options.source.empty() ? resolve_default(options, on_progress)
                                  : resolve(options.source, options, part, on_progress);
  });
}

fs::path resolve_projector(const std::string& source, const ProgressCallback& on_progress) {
  return naming_files([&]() -> fs::path {
    if (fs::is_regular_file(source)) return source;
    std::optional<HubRequest> request = hub_request(source, {});
    if (!request) {
      fail(ErrorKind::kBadModel,
           "the projector {} is not a file; give a GGUF file or hf:owner/name", source);
    }
    request->part = GgufPart::kProjector;
    return fetch_from_hub(*request, on_progress);
  });
}

}  // namespace baton
