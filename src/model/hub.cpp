#include "model/hub.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>
#include <thread>

#include "base/fail.h"
#include "base/file.h"
#include "base/http_client.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/text_file.h"

#include "model/import/import.h"
#include "model/import/safetensors.h"
#include "model/json_file.h"
#include "model/model_file.h"
#include "model/shards.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

struct RemoteFile {
  /// The file's name among the cache's blobs. For a large file it is its SHA-256.
  std::string digest;
  std::uint64_t size = 0;
};

/// True for a name that is safe as one part of a path and, but for its spaces, of a URL.
bool is_plain_name(std::string_view name, std::string_view marks = "-_.") {
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, [&](unsigned char c) {
    return std::isalnum(c) != 0 || marks.find(static_cast<char>(c)) != std::string_view::npos;
  });
}

bool is_plain_path(const fs::path& path) {
  return !path.empty() && std::ranges::all_of(path, [](const fs::path& part) {
    return is_plain_name(part.string(), "-_.+() ");
  });
}

std::string with_escaped_spaces(std::string text) {
  for (std::size_t at = 0; (at = text.find(' ', at)) != std::string::npos;)
    text.replace(at, 1, "%20");
  return text;
}

/// False if a cached GGUF file or safetensors folder has been cut short or overwritten.
bool is_intact(const fs::path& model) {
  try {
    return fs::is_directory(model) ? !Safetensors(model).tensors().empty()
                                   : ModelFile(model).layers() > 0;
  } catch (const std::exception&) {
    return false;
  }
}

/// Projectors are small, and most come in floats.
std::optional<std::string> choose_part(std::span<const std::string> models,
                                       std::string_view quantization, GgufPart part) {
  const bool prefers_floats = part == GgufPart::kProjector && quantization.empty();
  if (auto found = choose_gguf(models, "F16"); found && prefers_floats) return found;
  return choose_gguf(models, quantization);
}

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

fs::path hub_home() {
  const auto home = environment_variable("HF_HOME");
  return home ? fs::path(*home) : user_cache_dir() / "huggingface";
}

std::string hub_token() {
  if (const auto token = environment_variable("HF_TOKEN")) return std::string(trim(*token));
  const fs::path saved = hub_home() / "token";
  return fs::exists(saved) ? std::string(trim(read_edited_text(saved))) : "";
}

std::string sha256_of(const File& file) {
  Sha256 digest;
  std::string piece;
  for (std::uint64_t at = 0; at < file.size(); at += piece.size()) {
    piece.resize(std::min<std::uint64_t>(file.size() - at, 1 << 20));
    file.read(at, piece);
    digest.update(piece);
  }
  return digest.finish();
}

class Repository {
 public:
  Repository(const std::string& id, std::string_view quantization, GgufPart part,
             const ProgressCallback& on_progress)
      : id_(id), quantization_(quantization), part_(part), on_progress_(on_progress) {
    const std::size_t slash = id.find('/');
    if (slash == std::string::npos || !is_plain_name(id.substr(0, slash)) ||
        !is_plain_name(id.substr(slash + 1))) {
      fail(ErrorKind::kInvalidArgument, "'{}' is not a repository; write hf:owner/name", id);
    }
    const auto cache = environment_variable("HF_HUB_CACHE");
    root_ = (cache ? fs::path(*cache) : hub_home() / "hub") /
            fmt::format("models--{}--{}", id.substr(0, slash), id.substr(slash + 1));
    while (endpoint_.ends_with('/')) endpoint_.pop_back();
  }

  /// The cached GGUF file, or else the cached snapshot if it has all that an import needs.
  std::optional<fs::path> cached() const {
    if (!fs::exists(root_ / "refs" / "main")) return std::nullopt;
    const fs::path folder = root_ / "snapshots" / trim(read_edited_text(root_ / "refs" / "main"));
    if (!fs::is_directory(folder)) return std::nullopt;
    if (auto model = cached_gguf(folder, quantization_, part_)) return model;
    if (part_ == GgufPart::kProjector) return std::nullopt;
    std::vector<std::string> needed = Safetensors::file_names(folder);
    needed.insert(needed.end(), {"config.json", "tokenizer.json", "tokenizer_config.json"});
    if (fs::exists(folder / "modules.json")) needed.emplace_back("1_Pooling/config.json");
    const auto present = [&](const std::string& name) { return fs::exists(folder / name); };
    return std::ranges::all_of(needed, present) ? std::optional(folder) : std::nullopt;
  }

  fs::path download() {
    list_files();
    const File lock = take_lock("baton");
    const fs::path folder = root_ / "snapshots" / commit_;
    std::vector<std::string> names;
    names.reserve(files_.size());
    for (const auto& [name, file] : files_) names.push_back(name);
    const std::vector<std::string> models = gguf_models(names, part_);
    const std::optional<std::string> gguf = choose_part(models, quantization_, part_);
    if (gguf) {
      for (const std::string& name : shard_names(*gguf)) fetch(name, folder);
    } else if (part_ == GgufPart::kProjector && models.empty()) {
      fail(ErrorKind::kBadModel, "{} has no projector, which would be a GGUF file called mmproj",
           id_);
    } else if (part_ == GgufPart::kModel && has_safetensors()) {
      fetch_safetensors(folder);
    } else if (models.empty()) {
      fail(ErrorKind::kBadModel,
           "{} has neither a GGUF model nor model.safetensors; look for a GGUF repository of it",
           id_);
    } else {
      fail(ErrorKind::kBadModel, "{0} has no GGUF model of {1}; write hf:{0}:QUANT for one of {2}",
           id_, quantization_.empty() ? "a usual quantization" : quantization_,
           fmt::join(models, ", "));
    }

    const File reference = File::append_to(root_ / "refs" / "main.incomplete");
    reference.clear();
    reference.append(commit_);
    reference.publish(root_ / "refs" / "main");
    return gguf ? folder / *gguf : folder;
  }

 private:
  bool has_safetensors() const {
    return files_.contains("model.safetensors") || files_.contains(Safetensors::kIndexFile);
  }

  void fetch_safetensors(const fs::path& folder) const {
    // What cannot be converted is refused before the weights are fetched.
    if (!quantization_.empty()) import_type(quantization_);
    for (const std::string_view name : kImportFiles) {
      if (files_.contains(std::string(name))) fetch(std::string(name), folder);
    }
    check_importable(folder);
    for (const std::string& name : Safetensors::file_names(folder)) fetch(name, folder);
  }

  void check_status(long status, const std::string& url) const {
    if (status == 401 || status == 403 || status == 404) {
      fail(
          ErrorKind::kBadModel,
          "cannot get {} (HTTP {}): check the name; for a private or gated model, accept its terms "
          "and set HF_TOKEN",
          id_, status);
    }
    if (status / 100 != 2)
      fail(ErrorKind::kUnavailable, "cannot download {}: HTTP {}", url, status);
  }

  /// Held until the file is closed.
  File take_lock(const std::string& name) const {
    File lock =
        File::append_to(root_.parent_path() / ".locks" / root_.filename() / (name + ".lock"));
    lock.lock();
    return lock;
  }

  /// `next_page` gets the address at which the answer goes on, or nothing.
  SortedJson ask(const std::string& url, std::string& next_page) const {
    constexpr std::size_t kMaxReplyBytes = std::size_t{32} << 20;
    std::string body;
    const auto collect = [&](long /*status*/, std::span<const char> data) {
      body.append(data.data(), data.size());
      if (body.size() > kMaxReplyBytes) fail(ErrorKind::kUnavailable, "{} sends too much", url);
    };
    std::string link;
    check_status(http_call({.url = url, .token = token_, .on_data = collect, .link = &link}), url);
    // Only its query is taken, so that the token goes to no other host.
    const std::size_t end = link.find(R"(>; rel="next")");
    const std::size_t query = end == std::string::npos ? end : link.rfind('?', end);
    next_page = query == std::string::npos
                    ? ""
                    : url.substr(0, url.find('?')) + link.substr(query, end - query);
    return parse_model_json(body, "the reply of " + url);
  }

  void list_files() {
    constexpr int kMostPages = 200;
    const std::string api = fmt::format("{}/api/models/{}/", endpoint_, id_);
    try {
      std::string next;
      commit_ = ask(api + "revision/main", next).at("sha").get<std::string>();
      if (!is_plain_name(commit_))
        fail(ErrorKind::kUnavailable, "{} gave a bad commit id", endpoint_);
      next = api + "tree/" + commit_ + "?recursive=true";
      for (int page = 0; page < kMostPages && !next.empty(); ++page) {
        for (const SortedJson& entry : ask(std::string(next), next)) {
          if (member(entry, "type") != "file") continue;
          const SortedJson& stored = entry.contains("lfs") ? entry.at("lfs") : entry;
          files_[entry.at("path").get<std::string>()] = {stored.at("oid").get<std::string>(),
                                                         stored.at("size").get<std::uint64_t>()};
        }
      }
    } catch (const SortedJson::exception& error) {
      fail(ErrorKind::kUnavailable, "{} does not answer as the Hub does: {}", endpoint_,
           error.what());
    }
  }

  void fetch(const std::string& name, const fs::path& folder) const {
    const auto found = files_.find(name);
    if (found == files_.end() || !is_plain_path(name) || !is_plain_name(found->second.digest)) {
      fail(ErrorKind::kBadModel, "{} has no usable file {}; try another quantization or repository",
           id_, name);
    }
    const RemoteFile& remote = found->second;
    const auto is_whole = [&](const fs::path& path) {
      return fs::exists(path) && fs::file_size(path) == remote.size;
    };
    if (is_whole(folder / name)) return;
    const fs::path blob = root_ / "blobs" / remote.digest;
    const File lock = take_lock(remote.digest);
    if (!is_whole(blob)) fetch_blob(name, remote, blob);
    const fs::path link = folder / name;
    fs::create_directories(link.parent_path());
    fs::remove(link);
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
  }

  void fetch_blob(const std::string& name, const RemoteFile& remote, const fs::path& blob) const {
    constexpr int kAttempts = 4;
    const File partial = File::append_to(blob.string() + ".incomplete");
    for (int attempt = 1; partial.size() < remote.size; ++attempt) {
      try {
        resume(name, remote, partial);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kUnavailable || attempt == kAttempts) throw;
        log::warning("{}; trying again", error.what());
        std::this_thread::sleep_for(std::chrono::milliseconds(250) * attempt * attempt);
      }
    }
    const bool has_checksum = remote.digest.size() == 64;
    if (partial.size() != remote.size || (has_checksum && sha256_of(partial) != remote.digest)) {
      fs::remove(partial.path());
      fail(ErrorKind::kUnavailable, "{} of {} does not match its checksum; try again", name, id_);
    }
    partial.publish(blob);
  }

  void resume(const std::string& name, const RemoteFile& remote, const File& partial) const {
    const std::string url =
        fmt::format("{}/{}/resolve/{}/{}", endpoint_, id_, commit_, with_escaped_spaces(name));
    bool started = false;
    const auto store = [&](long status, std::span<const char> data) {
      if (!std::exchange(started, true) && status != 206) partial.clear();
      partial.append(data);
      if (partial.size() > remote.size) fail(ErrorKind::kUnavailable, "{} sends too much", url);
      if (on_progress_)
        on_progress_({fmt::format("Downloading {} of {}", name, id_), partial.size(), remote.size});
    };
    check_status(http_call({url, token_, partial.size(), store}), url);
    if (partial.size() < remote.size) fail(ErrorKind::kUnavailable, "{} ended early", url);
  }

  std::string id_;
  std::string quantization_;
  GgufPart part_;
  const ProgressCallback& on_progress_;
  std::string endpoint_ = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  std::string token_ = hub_token();
  fs::path root_;
  std::string commit_;
  std::map<std::string, RemoteFile> files_;
};

}  // namespace

fs::path fetch_from_hub(const std::string& repository, std::string_view quantization, GgufPart part,
                        const ProgressCallback& on_progress) {
  Repository hub(repository, quantization, part, on_progress);
  const std::string offline = lower_case(environment_variable("HF_HUB_OFFLINE").value_or(""));
  const bool is_offline =
      offline == "1" || offline == "true" || offline == "yes" || offline == "on";
  const bool is_trusted = is_offline || part == GgufPart::kProjector;
  if (const auto model = hub.cached(); model && (is_trusted || is_intact(*model))) return *model;
  if (is_offline) {
    fail(ErrorKind::kBadModel, "{} is not in the cache, and HF_HUB_OFFLINE is set", repository);
  }
  return hub.download();
}

bool is_in_hub_cache(const std::string& repository, std::string_view quantization) {
  const ProgressCallback none;
  return Repository(repository, quantization, GgufPart::kModel, none).cached().has_value();
}

}  // namespace baton
