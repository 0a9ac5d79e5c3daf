#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "baton/engine.h"

namespace baton {

struct ModelPoolOptions {
  /// The workers, the memory and the cache folder that all models share; and the other options of
  /// the models that are found. Its model's source is not used.
  EngineOptions engine;
  /// By name. One with no source gives its options to the model that is found under that name.
  std::map<std::string, EngineOptions> models;
  /// Has GGUF files, each named by its stem, or a folder for each model. May be empty.
  std::filesystem::path folder;
  /// Also offers what Baton, Ollama, LM Studio and llama.cpp have downloaded.
  bool finds_downloads = true;
  /// The most that are loaded at once. 0: as many as fit, up to 30.
  int most_loaded = 4;
  /// A model is unloaded after this long without a request. Absent: only to make room.
  std::optional<std::chrono::milliseconds> idle_time;
  /// There is only the one of `models`. It answers to any name, and is planned as an `Engine` is.
  bool is_single = false;
};

enum class ModelState { kUnloaded, kLoading, kLoaded, kUnloading };

struct ModelStatus {
  std::string name;
  ModelState state = ModelState::kUnloaded;
  /// Why its last load failed, if it did.
  std::string problem;
  /// While it loads.
  Progress progress;
  /// The engines that `acquire` has given out, and the callers that wait for one.
  int users = 0;
  std::chrono::system_clock::time_point used_at;
  /// When it is unloaded if no request comes.
  std::optional<std::chrono::system_clock::time_point> expires_at;
  /// While it is loaded.
  std::optional<ModelInfo> info;
  std::optional<EngineStatus> engine;
};

/// What a model's file says, without loading it.
struct ModelDetails {
  std::filesystem::path path;
  std::uint64_t bytes = 0;
  std::chrono::system_clock::time_point modified_at;
  /// Changes whenever the file may have.
  std::string digest;
  std::string architecture;
  ModelKind kind = ModelKind::kDecoder;
  std::uint64_t parameters = 0;
  /// The type that most of its weights have.
  std::string quantization;
  int trained_context = 0;
  std::string chat_template;
  bool reads_images = false;
  bool fills_gaps = false;
  /// A JSON object of its metadata, less the arrays.
  std::string metadata;
};

/// Several models on one set of workers. Each is loaded when it is asked for, and unloaded when it
/// is idle or its memory is needed, but never while it is in use. Any thread may call any method.
///
/// A name may be in any case, may end in `:latest`, and may leave out its tag. One that is unknown
/// throws `kNotFound`, with the names that there are.
class ModelPool {
 public:
  /// Loads nothing, and waits for no worker.
  explicit ModelPool(ModelPoolOptions options);
  /// A single model that stays loaded.
  explicit ModelPool(std::shared_ptr<Engine> engine);
  /// Calls off the loads in progress.
  ~ModelPool();

  ModelPool(const ModelPool&) = delete;
  ModelPool& operator=(const ModelPool&) = delete;

  /// The model's engine, which stays loaded until the last copy of the pointer has gone. Throws
  /// what loading it throws. While it waits it asks `keeps_waiting` often; if that says no, the
  /// result is null, and the load goes on. A caller that holds one model while it waits for another
  /// may wait for ever, if the two do not fit together.
  std::shared_ptr<Engine> acquire(const std::string& name,
                                  const std::function<bool()>& keeps_waiting = {});
  /// `load` and `unload` only begin that.
  void load(const std::string& name);
  void unload(const std::string& name);
  /// In place of `idle_time`, until the model is next unloaded. Absent: only to make room.
  void keep_for(const std::string& name, std::optional<std::chrono::milliseconds> idle_time);

  bool is_single() const;
  /// The name as `list` has it.
  std::string resolve(const std::string& name);
  /// In the order of their names.
  std::vector<ModelStatus> list();
  /// Absent if the model has not been downloaded or converted yet, or cannot be read.
  std::optional<ModelDetails> details(const std::string& name);
  /// Those that are known, with none serving. For a loaded model's, see its status.
  std::vector<WorkerStatus> workers() const;
  /// Why no request can be served. Empty while they can.
  std::string problem();

  /// Downloads `owner/name[:quant]` from Hugging Face into Baton's own cache, unless it is found
  /// already. `on_progress` may throw, which calls that off.
  void pull(const std::string& source, const ProgressCallback& on_progress = {});
  /// Unloads a model that is in Baton's own cache, and deletes it there and from the workers'
  /// caches. Throws `kDenied` for any other.
  void remove(const std::string& name);

  /// See `Engine::drain`.
  bool drain(std::chrono::milliseconds patience);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
  bool keeps_engine_ = false;
};

}  // namespace baton
