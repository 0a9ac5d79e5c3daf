#include "model/hub.h"

#include <fmt/ranges.h>

#include <algorithm>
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

#include "llama/runtime.h"
#include "model/hub_cache.h"
#include "model/import/import.h"
#include "model/import/safetensors.h"
#include "model/json_file.h"
#include "model/model_file.h"
#include "model/shards.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// The Hub refuses to send a very large file in one reply.
constexpr std::uint64_t kLongestRange = std::uint64_t{1} << 30;

struct RemoteFile {
  /// The file's name among the cache's blobs. For a large file it is its SHA-256.
  std::string digest;
  std::uint64_t size = 0;
};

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

std::string hub_token() {
  if (const auto token = environment_variable("HF_TOKEN")) return std::string(trim(*token));
  const fs::path saved = environment_variable("HF_TOKEN_PATH").value_or(hub_home() / "token");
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

/// False while the file has only the start of a GGUF header.
bool has_whole_header(const fs::path& path) try {
  const LlamaGuard guard;
  gguf_context_ptr header;
  survive_division(
      [&] { header.reset(gguf_init_from_file(path.c_str(), {.no_alloc = true, .ctx = nullptr})); });
  return header != nullptr;
} catch (const std::exception&) {
  return false;
}

class Repository {
 public:
  Repository(const HubRequest& request, const ProgressCallback& on_progress)
      : id_(request.repository),
        quantization_(request.quantization),
        part_(request.part),
        on_progress_(on_progress),
        root_((request.downloads_to_cache_dir ? own_hub_root(request.cache_dir)
                                              : shared_hub_roots().front()) /
              repository_folder(id_)) {
    while (endpoint_.ends_with('/')) endpoint_.pop_back();
  }

  std::optional<HubPreview> preview(const fs::path& folder) {
    list_files();
    const std::vector<std::string> models = gguf_files();
    HubPreview found;
    for (const std::string& model : models) {
      std::uint64_t bytes = 0;
      for (const std::string& name : shard_names(model)) bytes += files_[name].size;
      found.variants.push_back({model, bytes});
    }
    std::ranges::stable_sort(found.variants, {}, &HubPreview::Variant::bytes);
    std::optional<std::string> chosen = choose_gguf(models, quantization_);
    if (!chosen && quantization_.empty() && !models.empty()) chosen = found.variants[0].file;
    if (!chosen) return std::nullopt;
    found.chosen = *std::ranges::find(found.variants, *chosen, &HubPreview::Variant::file);
    for (const std::string& name : shard_names(*chosen)) fetch_header(name, folder / name);
    return found;
  }

  fs::path download() {
    list_files();
    const File lock = take_lock("baton");
    const fs::path folder = root_ / "snapshots" / commit_;
    const std::vector<std::string> models = gguf_files();
    const std::optional<std::string> gguf = choose_part(models, quantization_, part_);
    if (gguf) {
      for (const std::string& name : shard_names(*gguf)) fetch(name, folder);
    } else if (part_ == GgufPart::kProjector && models.empty()) {
      fail(ErrorKind::kBadModel, "{} has no projector, which would be a GGUF file called mmproj",
           id_);
    } else if (part_ != GgufPart::kProjector && has_safetensors()) {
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
  std::vector<std::string> gguf_files() const {
    std::vector<std::string> names;
    names.reserve(files_.size());
    for (const auto& [name, file] : files_) names.push_back(name);
    return gguf_models(names, part_);
  }

  /// Returns the status. While the Hub says that it is busy, this waits as long as that asks.
  long call(HttpCall request) const {
    constexpr int kAttempts = 8;
    constexpr std::int64_t kLongestWait = 600;
    HttpCall::Headers headers;
    if (request.headers == nullptr) request.headers = &headers;
    for (int attempt = 1;; ++attempt) {
      const long status = http_call(request);
      const std::int64_t asked = request.headers->retry_after_seconds;
      const bool is_busy = status == 429 || (status == 503 && asked > 0);
      if (!is_busy || attempt == kAttempts || asked > kLongestWait) return status;
      const std::int64_t seconds = asked > 0 ? asked : attempt;
      log::warning("the Hub is busy; trying again in {} s", seconds);
      for (std::int64_t second = 0; second < seconds; ++second) {
        if (on_progress_) on_progress_({"Waiting for the Hub"});
        std::this_thread::sleep_for(std::chrono::seconds(1));
      }
    }
  }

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
    HttpCall::Headers headers;
    check_status(call({.url = url, .token = token_, .on_data = collect, .headers = &headers}), url);
    const std::string& link = headers.link;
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

  const RemoteFile& usable(const std::string& name) const {
    const auto found = files_.find(name);
    if (found == files_.end() || !is_plain_path(name) || !is_plain_name(found->second.digest)) {
      fail(ErrorKind::kBadModel, "{} has no usable file {}; try another quantization or repository",
           id_, name);
    }
    return found->second;
  }

  std::string url_of(const std::string& name) const {
    return fmt::format("{}/{}/resolve/{}/{}", endpoint_, id_, commit_, with_escaped_spaces(name));
  }

  /// Makes a file of the right size, whose weights are holes that take no room.
  void fetch_header(const std::string& name, const fs::path& path) const {
    constexpr std::uint64_t kLargestHeader = 256 << 20;
    const std::uint64_t size = usable(name).size;
    const std::string url = url_of(name);
    const File file = File::append_to(path);
    if (on_progress_) on_progress_({fmt::format("Reading the header of {}", name)});
    while (file.size() < std::min(size, kLargestHeader) && !has_whole_header(path)) {
      const std::uint64_t begin = file.size();
      const std::uint64_t end = std::min(size, (begin * 3 / 2) + (256 << 10));
      const auto store = [&](long status, std::span<const char> data) {
        if ((status != 206 && (begin > 0 || end < size)) || file.size() + data.size() > end) {
          fail(ErrorKind::kUnavailable, "{} does not send a part of a file; pull the model first",
               url);
        }
        file.append(data);
      };
      check_status(call({.url = url,
                         .token = token_,
                         .first_byte = begin,
                         .on_data = store,
                         .end_byte = end}),
                   url);
      if (file.size() == begin) fail(ErrorKind::kUnavailable, "{} ended early", url);
    }
    fs::resize_file(path, size);
  }

  void fetch(const std::string& name, const fs::path& folder) const {
    const RemoteFile& remote = usable(name);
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
    // Only the attempts that get no further count.
    std::uint64_t furthest = partial.size();
    for (int attempt = 1; partial.size() < remote.size;) {
      try {
        resume(name, remote, partial);
      } catch (const Error& error) {
        attempt = partial.size() > furthest ? 1 : attempt + 1;
        furthest = std::max(furthest, partial.size());
        if (error.kind() != ErrorKind::kUnavailable || attempt > kAttempts) throw;
        log::warning("{}; trying again", error.what());
        std::this_thread::sleep_for(std::chrono::milliseconds(100) * attempt * attempt);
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
    const std::string url = url_of(name);
    const std::uint64_t end = std::min(remote.size, partial.size() + kLongestRange);
    bool started = false;
    const auto store = [&](long status, std::span<const char> data) {
      if (!std::exchange(started, true) && status != 206) partial.clear();
      partial.append(data);
      if (partial.size() > remote.size) fail(ErrorKind::kUnavailable, "{} sends too much", url);
      if (on_progress_)
        on_progress_({fmt::format("Downloading {} of {}", name, id_), partial.size(), remote.size});
    };
    check_status(call({.url = url,
                       .token = token_,
                       .first_byte = partial.size(),
                       .on_data = store,
                       .end_byte = remote.size > kLongestRange ? end : 0}),
                 url);
    if (partial.size() < end) fail(ErrorKind::kUnavailable, "{} ended early", url);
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

bool is_hub_offline() {
  const std::string offline = lower_case(environment_variable("HF_HUB_OFFLINE").value_or(""));
  return offline == "1" || offline == "true" || offline == "yes" || offline == "on";
}

std::optional<fs::path> find_in_hub_cache(const HubRequest& request) {
  std::vector<fs::path> roots = shared_hub_roots();
  roots.push_back(own_hub_root(request.cache_dir));
  const bool is_trusted = is_hub_offline() || request.part == GgufPart::kProjector;
  for (const fs::path& root : roots) {
    std::optional<fs::path> model =
        cached_in(root / repository_folder(request.repository), request.quantization, request.part);
    if (model && (is_trusted || is_intact(*model))) return model;
  }
  return std::nullopt;
}

fs::path fetch_from_hub(const HubRequest& request, const ProgressCallback& on_progress) {
  if (const std::optional<fs::path> model = find_in_hub_cache(request)) return *model;
  if (is_hub_offline()) {
    fail(ErrorKind::kBadModel, "{} is not in the cache, and HF_HUB_OFFLINE is set",
         request.repository);
  }
  return Repository(request, on_progress).download();
}

std::optional<HubPreview> preview_from_hub(const HubRequest& request, const fs::path& folder,
                                           const ProgressCallback& on_progress) {
  return Repository(request, on_progress).preview(folder);
}

}  // namespace baton
