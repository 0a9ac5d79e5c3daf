#include "model/stored_models.h"

#include <algorithm>
#include <fstream>
#include <set>

#include "base/fail.h"
#include "base/machine.h"
#include "base/text.h"
#include "model/hub_cache.h"
#include "model/json_file.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// Sorted. A folder that is missing or cannot be read has nothing.
template <typename Iterator = fs::directory_iterator>
std::vector<fs::path> paths_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (Iterator next(folder, fs::directory_options::skip_permission_denied, error);
       !error && next != Iterator(); next.increment(error)) {
    paths.push_back(next->path());
  }
  std::ranges::sort(paths);
  return paths;
}

/// Each with all of its shards, and with the projector in its own folder.
std::vector<StoredModel> ggufs_among(const std::vector<fs::path>& paths, const char* origin) {
  const std::vector<std::string> files(paths.begin(), paths.end());
  const std::vector<std::string> projectors = gguf_models(files, GgufPart::kProjector);
  std::vector<StoredModel> models;
  for (const fs::path path : gguf_models(files, GgufPart::kModel)) {
    StoredModel model{model_stem(path), origin, path};
    std::error_code error;
    const auto is_there = [&](const fs::path& file) { return fs::is_regular_file(file, error); };
    if (!std::ranges::all_of(model.files(), is_there)) continue;
    const auto beside = std::ranges::find(projectors, path.parent_path(),
                                          [](const fs::path& one) { return one.parent_path(); });
    if (beside != projectors.end()) model.projector = *beside;
    models.push_back(std::move(model));
  }
  return models;
}

/// In a folder of unrelated files, nothing tells whose a projector is.
std::vector<StoredModel> loose_ggufs(const fs::path& folder, const char* origin) {
  std::vector<StoredModel> models = ggufs_among(paths_in(folder), origin);
  for (StoredModel& model : models) model.projector.clear();
  return models;
}

fs::path record_of(const fs::path& cache_dir, const fs::path& conversion) {
  return cache_dir / "sources" / "v1" / conversion.stem();
}

struct Conversion {
  fs::path path;
  /// The repository if that is known, and else the name of its folder.
  std::string source;
  std::string type;
  bool is_usual = false;
};

/// Their files are called SOURCE-TYPE-FINGERPRINT.gguf. The usual types come first, then the
/// newest.
std::vector<Conversion> conversions(const fs::path& cache_dir) {
  std::vector<Conversion> found;
  for (const fs::path& path : paths_in(cache_dir / "models" / "v1")) {
    const std::string stem = path.stem();
    const std::string named = stem.substr(0, stem.rfind('-'));
    const std::size_t dash = named.rfind('-');
    if (path.extension() != ".gguf" || dash == std::string::npos) continue;
    Conversion& one =
        found.emplace_back(Conversion{path, named.substr(0, dash), named.substr(dash + 1)});
    std::ifstream(record_of(cache_dir, path)) >> one.source >> one.is_usual;
  }
  std::ranges::stable_sort(found, std::greater(), [](const Conversion& one) {
    std::error_code error;
    return std::pair(one.is_usual, fs::last_write_time(one.path, error));
  });
  return found;
}

void add_hub_models(const fs::path& root, const char* origin, std::vector<StoredModel>& models) {
  for (const fs::path& folder : paths_in(root)) {
    const std::string name = folder.filename();
    const std::optional<fs::path> snapshot =
        name.starts_with("models--") ? main_snapshot(folder) : std::nullopt;
    if (!snapshot) continue;
    std::string repository = name.substr(8);
    if (const std::size_t dashes = repository.find("--"); dashes != std::string::npos)
      repository.replace(dashes, 2, "/");
    for (StoredModel& model :
         ggufs_among(paths_in<fs::recursive_directory_iterator>(*snapshot), origin)) {
      model.name = repository + ':' + quantization_in(model.name);
      models.push_back(std::move(model));
    }
  }
}

/// A manifest lies in HOST/NAMESPACE/MODEL/TAG, and names the blobs of its layers.
void add_ollama_models(const fs::path& root, std::vector<StoredModel>& models) {
  for (const fs::path& path : paths_in<fs::recursive_directory_iterator>(root / "manifests")) {
    std::string name = path.parent_path().lexically_relative(root / "manifests");
    for (const std::string_view usual : {"registry.ollama.ai/", "library/"}) {
      if (name.starts_with(usual)) name.erase(0, usual.size());
    }
    StoredModel model{name + ':' + path.filename().string(), "ollama"};
    std::error_code error;
    if (!fs::is_regular_file(path, error)) continue;
    const SortedJson manifest = SortedJson::parse(std::ifstream(path), nullptr, false);
    for (const SortedJson& layer : member(manifest, "layers")) {
      const SortedJson& digest = member(layer, "digest");
      if (!digest.is_string()) continue;
      const fs::path blob =
          root / "blobs" / fs::path(replaced(digest.get<std::string>(), ":", "-")).filename();
      if (member(layer, "mediaType") == "application/vnd.ollama.image.model") model.path = blob;
      if (member(layer, "mediaType") == "application/vnd.ollama.image.projector")
        model.projector = blob;
    }
    if (fs::is_regular_file(model.path, error)) models.push_back(std::move(model));
  }
}

std::string plain_model_name(std::string_view name) {
  std::string plain = lower_case(name);
  for (const std::string_view prefix : {"hf:", "hf.co/", "huggingface.co/"}) {
    if (plain.starts_with(prefix)) plain.erase(0, prefix.size());
  }
  if (plain.ends_with(":latest")) plain.resize(plain.rfind(':'));
  return plain;
}

}  // namespace

std::vector<fs::path> StoredModel::files() const {
  const std::vector<std::string> names = shard_names(path);
  return {names.begin(), names.end()};
}

std::uint64_t StoredModel::bytes() const {
  std::uint64_t sum = 0;
  for (const fs::path& file : files()) {
    std::error_code error;
    if (const std::uint64_t size = fs::file_size(file, error); !error) sum += size;
  }
  return sum;
}

std::vector<StoredModel> downloaded_models(const fs::path& cache_dir) {
  std::vector<StoredModel> models;
  for (const Conversion& one : conversions(cache_dir))
    models.push_back({one.source + ':' + quantization_in(one.type), "baton", one.path});
  add_hub_models(own_hub_root(cache_dir), "baton", models);
  for (const fs::path& root : shared_hub_roots()) add_hub_models(root, "huggingface", models);

  const fs::path home = environment_variable("HOME").value_or("/");
  if (const auto chosen = environment_variable("OLLAMA_MODELS")) {
    add_ollama_models(*chosen, models);
  } else {
    // The second is that of Ollama's service on Linux.
    for (const fs::path& user : {home, fs::path("/usr/share/ollama")})
      add_ollama_models(user / ".ollama" / "models", models);
  }
  for (const char* folder : {".lmstudio/models", ".cache/lm-studio/models"}) {
    std::ranges::move(
        ggufs_among(paths_in<fs::recursive_directory_iterator>(home / folder), "lm-studio"),
        std::back_inserter(models));
  }
  for (const fs::path& folder :
       {fs::path(environment_variable("LLAMA_CACHE").value_or("")), user_cache_dir() / "llama.cpp",
        home / "Library/Caches/llama.cpp"}) {
    std::ranges::move(loose_ggufs(folder, "llama.cpp"), std::back_inserter(models));
  }
  std::set<std::string> seen;
  std::erase_if(models, [&](const StoredModel& one) { return !seen.insert(one.name).second; });
  return models;
}

std::vector<StoredModel> models_in(const fs::path& folder) {
  std::vector<StoredModel> models = loose_ggufs(folder, "folder");
  for (const fs::path& inner : paths_in(folder)) {
    std::vector<StoredModel> own = ggufs_among(paths_in(inner), "folder");
    if (std::error_code error; own.empty() && fs::exists(inner / "config.json", error))
      own.push_back({"", "folder", inner});
    if (own.size() == 1) own[0].name = inner.filename();
    std::ranges::move(own, std::back_inserter(models));
  }
  return models;
}

std::optional<std::size_t> match_name(std::span<const std::string> names, std::string_view wanted) {
  const std::string plain = plain_model_name(wanted);
  auto found = std::ranges::find(names, wanted);
  if (found == names.end()) found = std::ranges::find(names, plain, plain_model_name);
  if (found == names.end()) {
    found = std::ranges::find_if(names, [&](const std::string& name) {
      return plain_model_name(name).starts_with(plain + ':');
    });
  }
  return found != names.end() ? std::optional(found - names.begin()) : std::nullopt;
}

std::optional<StoredModel> find_download(const fs::path& cache_dir, std::string_view name) {
  const std::vector<StoredModel> models = downloaded_models(cache_dir);
  std::vector<std::string> names(models.size());
  std::ranges::transform(models, names.begin(), &StoredModel::name);
  const std::optional<std::size_t> place = match_name(names, name);
  return place ? std::optional(models[*place]) : std::nullopt;
}

void record_conversion(const fs::path& cache_dir, const fs::path& conversion,
                       const std::string& repository, bool is_usual) {
  const fs::path record = record_of(cache_dir, conversion);
  // Without the record, the download is only needed again.
  std::error_code ignored;
  if (fs::exists(record, ignored)) return;
  fs::create_directories(record.parent_path(), ignored);
  std::ofstream(record) << repository << ' ' << is_usual << '\n';
}

std::optional<fs::path> find_conversion(const fs::path& cache_dir, const std::string& repository,
                                        std::string_view quantization) {
  for (const Conversion& one : conversions(cache_dir)) {
    if (one.source == repository &&
        (quantization.empty() ? one.is_usual : one.type == lower_case(quantization))) {
      return one.path;
    }
  }
  return std::nullopt;
}

void delete_files(const fs::path& cache_dir, const StoredModel& model) {
  const fs::path own = fs::canonical(cache_dir);
  for (const fs::path& file : model.files()) {
    // In the Hub's layout it is a link to a blob, which need not be in Baton's cache.
    const fs::path blob = fs::canonical(file);
    if (std::ranges::mismatch(own, blob).in1 == own.end()) fs::remove(blob);
    fs::remove(file);
  }
  fs::remove(record_of(cache_dir, model.path));
}

}  // namespace baton
