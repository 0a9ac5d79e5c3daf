#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "baton/models.h"
#include "engine/catalog.h"
#include "engine/residents.h"
#include "head/worker_pool.h"
#include "model/source.h"
#include "stage/device.h"

namespace baton {

class ModelPool::Impl {
 public:
  Impl(ModelPoolOptions given, Residents::Factory make_engine) : options(std::move(given)) {
    if (options.is_single && options.models.size() != 1)
      fail(ErrorKind::kInvalidArgument, "a pool that is single takes exactly one model");
    check_folder(options);
    check_range("the most models that are loaded", options.most_loaded, 0, kMostLoaded);
    Residents::Settings settings{std::move(make_engine),
                                 options.most_loaded > 0 ? options.most_loaded : kMostLoaded,
                                 options.idle_time, std::nullopt, draw_number()};
    if (!options.is_single) {
      settings.head = find_capacity(options.engine.compute);
      // It keeps the workers claimed while no model is loaded.
      workers.emplace(options.engine, settings.head_id);
    }
    residents = std::make_shared<Residents>(std::move(settings));
    scan();
  }

  std::vector<CatalogEntry> scan() {
    std::vector<CatalogEntry> found = scan_catalog(options);
    const std::scoped_lock lock(mutex_);
    return catalog_ = std::move(found);
  }

  CatalogEntry find(const std::string& name) {
    {
      const std::scoped_lock lock(mutex_);
      if (options.is_single) return catalog_.front();
      // Only a name that is not exactly known is worth a look at the disk.
      const auto known = std::ranges::find(catalog_, name, &CatalogEntry::name);
      if (known != catalog_.end()) return *known;
    }
    const std::vector<CatalogEntry> entries = scan();
    return name.empty() && entries.size() == 1 ? entries.front() : entry_named(entries, name);
  }

  /// A header with a large vocabulary takes a while to read.
  std::optional<ModelDetails> details(const CatalogEntry& entry) {
    if (!entry.stored) return std::nullopt;
    std::error_code ignored;
    const Stamp stamp{entry.stored->path,
                      std::filesystem::last_write_time(entry.stored->path, ignored)};
    const std::scoped_lock lock(details_mutex_);
    auto& [read_at, known] = details_[entry.name];
    if (std::exchange(read_at, stamp) == stamp) return known;
    try {
      return known = read_details(entry);
    } catch (const std::exception&) {
      return known = std::nullopt;
    }
  }

  /// A worker takes so many from one head.
  static constexpr int kMostLoaded = 30;

  const ModelPoolOptions options;
  std::optional<WorkerPool> workers;
  /// Shared with the engines that have been given out.
  std::shared_ptr<Residents> residents;
  /// Held while Baton's cache of models changes.
  std::timed_mutex disk_mutex;

 private:
  using Stamp = std::pair<std::filesystem::path, std::filesystem::file_time_type>;

  std::mutex mutex_;
  std::vector<CatalogEntry> catalog_;
  std::mutex details_mutex_;
  std::map<std::string, std::pair<Stamp, std::optional<ModelDetails>>> details_;
};

ModelPool::ModelPool(ModelPoolOptions options)
    : impl_(std::make_unique<Impl>(std::move(options),
                                   [](const EngineOptions& own, const Sharing* sharing) {
                                     return std::shared_ptr<Engine>(new Engine(own, sharing));
                                   })) {}

ModelPool::ModelPool(std::shared_ptr<Engine> engine) : keeps_engine_(true) {
  if (!engine) fail(ErrorKind::kInvalidArgument, "a pool needs an engine that is not null");
  ModelPoolOptions options{.is_single = true};
  options.models[engine->model().name].model.source =
      std::filesystem::absolute(engine->model().path);
  impl_ = std::make_unique<Impl>(
      std::move(options),
      [engine = std::move(engine)](const EngineOptions& /*options*/, const Sharing* /*sharing*/) {
        return engine;
      });
  acquire("");
}

ModelPool::~ModelPool() { impl_->residents->stop(); }

std::shared_ptr<Engine> ModelPool::acquire(const std::string& name,
                                           const std::function<bool()>& keeps_waiting) {
  const CatalogEntry entry = impl_->find(name);
  return impl_->residents->acquire(entry.name, entry.options, keeps_waiting);
}

void ModelPool::load(const std::string& name) {
  const CatalogEntry entry = impl_->find(name);
  impl_->residents->load(entry.name, entry.options);
}

void ModelPool::unload(const std::string& name) {
  if (!keeps_engine_) impl_->residents->unload(resolve(name), false);
}

void ModelPool::keep_for(const std::string& name,
                         std::optional<std::chrono::milliseconds> idle_time) {
  if (!keeps_engine_) impl_->residents->keep_for(resolve(name), idle_time);
}

bool ModelPool::is_single() const { return impl_->options.is_single; }

std::string ModelPool::resolve(const std::string& name) { return impl_->find(name).name; }

std::vector<ModelStatus> ModelPool::list() {
  std::map<std::string, ModelStatus> named;
  for (const CatalogEntry& entry : impl_->scan()) named[entry.name].name = entry.name;
  for (ModelStatus& status : impl_->residents->list()) {
    // One whose file has gone still holds memory.
    if (named.contains(status.name) || status.state != ModelState::kUnloaded) {
      ModelStatus& place = named[status.name];
      place = std::move(status);
    }
  }
  std::vector<ModelStatus> all;
  all.reserve(named.size());
  for (auto& [name, status] : named) all.push_back(std::move(status));
  return all;
}

std::optional<ModelDetails> ModelPool::details(const std::string& name) {
  return impl_->details(impl_->find(name));
}

std::vector<WorkerStatus> ModelPool::workers() const {
  std::vector<WorkerStatus> all;
  if (!impl_->workers) return all;
  const Membership members = impl_->workers->membership();
  all.reserve(members.present.size() + members.missing.size());
  for (const Peer& worker : members.present)
    all.push_back({worker.name, worker.session->state().is_leaving ? "leaving" : "spare"});
  for (const MissingWorker& worker : members.missing)
    all.push_back({worker.name, "missing", worker.why.reason});
  return all;
}

std::string ModelPool::problem() {
  if (is_single()) {
    for (const ModelStatus& model : impl_->residents->list()) {
      if (model.engine) return model.engine->problem;
    }
  }
  return impl_->residents->is_stopped() ? "the server is shutting down" : "";
}

void ModelPool::pull(const std::string& source, const ProgressCallback& on_progress) {
  if (is_single() || !impl_->options.finds_downloads) {
    fail(ErrorKind::kDenied,
         "this server would not offer a model that it pulled, since it serves only those that it "
         "was given");
  }
  ModelOptions model = impl_->options.engine.model;
  model.downloads_to_cache_dir = true;
  const std::string name =
      source.ends_with(":latest") ? source.substr(0, source.rfind(':')) : source;
  // With its prefix, it cannot be taken for a path.
  model.source =
      name.starts_with("hf:") || name.starts_with("hf.co/") || name.starts_with("huggingface.co/")
          ? name
          : "hf:" + name;
  if (find_download(cache_dir_or_default(model.cache_dir), name)) return;
  if (name.find('/') == std::string::npos) {
    fail(ErrorKind::kNotFound,
         "models are pulled from Hugging Face, so a name must be owner/name or hf.co/owner/name, "
         "with :QUANT if you like");
  }
  std::unique_lock lock(impl_->disk_mutex, std::defer_lock);
  while (!lock.try_lock_for(std::chrono::seconds(1))) {
    if (on_progress) on_progress({"Waiting for another download"});
  }
  pull_model(model, on_progress);
}

void ModelPool::remove(const std::string& name) {
  if (is_single()) fail(ErrorKind::kDenied, "a server with a single model does not delete it");
  const std::scoped_lock lock(impl_->disk_mutex);
  const std::vector<CatalogEntry> entries = impl_->scan();
  const CatalogEntry& entry = entry_named(entries, name, true);
  const StoredModel& model = require_own(entry);
  for (const CatalogEntry& one : entries) {
    if (one.stored && one.stored->path == model.path) impl_->residents->unload(one.name, true);
  }
  for (const LayerStock& stock : delete_model(model, entry.options)) {
    if (!stock.problem.empty())
      log::warning("layers of {} may be left: {}", entry.name, stock.problem);
  }
  impl_->scan();
}

bool ModelPool::drain(std::chrono::milliseconds patience) {
  using std::chrono::milliseconds;
  const Clock::time_point deadline =
      Clock::now() + std::min<milliseconds>(patience, std::chrono::years(1));
  const std::vector<std::shared_ptr<Engine>> engines = impl_->residents->stop();
  for (const std::shared_ptr<Engine>& engine : engines) engine->drain({});
  return std::ranges::all_of(engines, [&](const std::shared_ptr<Engine>& engine) {
    return engine->drain(
        std::max(std::chrono::ceil<milliseconds>(deadline - Clock::now()), milliseconds(0)));
  });
}

}  // namespace baton
