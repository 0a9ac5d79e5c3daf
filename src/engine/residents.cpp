#include "engine/residents.h"

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"

namespace baton {

Residents::Residents(Settings settings) : settings_(std::move(settings)) {
  memory_.head = settings_.head.value_or(Capacity{});
}

Residents::~Residents() {
  Lock lock(mutex_);
  is_stopped_ = is_ending_ = true;
  changed_.notify_all();
  lock.unlock();
  // Each thread looks at the other models too.
  for (auto& [name, model] : models_) model.thread = {};
}

void Residents::check_running() const {
  if (is_stopped_) fail(ErrorKind::kUnavailable, "the server is shutting down");
}

Residents::Model& Residents::model_named(const std::string& name) {
  const auto [place, is_new] = models_.try_emplace(name);
  Model& model = place->second;
  if (!is_new) return model;
  model.status.name = name;
  model.idle_time = settings_.idle_time;
  model.sharing = {name,
                   settings_.head_id,
                   models_.size(),
                   &memory_,
                   [this, &model] { return take_turn(model); },
                   [this, &model](bool only_idle) {
                     const Lock lock(mutex_);
                     return others(model, only_idle);
                   },
                   [this](const std::set<Ledger::Model>& gone, bool waits) {
                     Lock lock(mutex_);
                     evict(gone, waits, lock);
                   }};
  return model;
}

void Residents::start(Model& model, const EngineOptions& options) {
  model.status.used_at = WallClock::now();
  if (model.status.state == ModelState::kLoaded && !model.is_closing) return;
  check_running();
  model.options = options;
  if (model.status.state != ModelState::kUnloaded) return;
  model.thread = std::jthread([this, &model] { live(model); });
  model.status.state = ModelState::kLoading;
}

std::shared_ptr<Engine> Residents::acquire(const std::string& name, const EngineOptions& options,
                                           const std::function<bool()>& keeps_waiting) {
  using namespace std::chrono_literals;
  Lock lock(mutex_);
  Model& model = model_named(name);
  start(model, options);
  if (model.status.state == ModelState::kLoaded && !model.is_closing) {
    ++model.status.users;
    return lend(model, true);
  }
  Waiter waiter;
  model.waiters.push_back(&waiter);
  std::exception_ptr interruption;
  bool goes_on = true;
  while (goes_on && !waiter.is_served && !waiter.failure) {
    lock.unlock();
    try {
      check_running();
      goes_on = !keeps_waiting || keeps_waiting();
    } catch (...) {
      interruption = std::current_exception();
      goes_on = false;
    }
    lock.lock();
    if (goes_on) changed_.wait_for(lock, 50ms, [&] { return waiter.is_served || waiter.failure; });
  }
  model.waiters.remove(&waiter);
  if (waiter.is_served) return lend(model, true);
  if (waiter.failure || interruption)
    std::rethrow_exception(waiter.failure ? waiter.failure : interruption);
  return nullptr;
}

/// The caller has counted the user.
std::shared_ptr<Engine> Residents::lend(Model& model, bool counts_as_use) {
  return {model.engine.get(), [self = shared_from_this(), &model, counts_as_use](Engine* /*kept*/) {
            const Lock lock(self->mutex_);
            --model.status.users;
            if (counts_as_use) model.status.used_at = WallClock::now();
            self->changed_.notify_all();
          }};
}

void Residents::load(const std::string& name, const EngineOptions& options) {
  const Lock lock(mutex_);
  start(model_named(name), options);
}

void Residents::unload(const std::string& name, bool waits) {
  Lock lock(mutex_);
  Model& model = model_named(name);
  if (model.status.state == ModelState::kUnloaded) return;
  model.is_closing = true;
  changed_.notify_all();
  if (waits) changed_.wait(lock, [&] { return !model.is_closing || is_stopped_; });
}

void Residents::keep_for(const std::string& name,
                         std::optional<std::chrono::milliseconds> idle_time) {
  const Lock lock(mutex_);
  model_named(name).idle_time = idle_time;
  changed_.notify_all();
}

void Residents::live(Model& model) {
  Lock lock(mutex_);
  do {
    try_to_load(model, lock);
    if (model.engine) await_closing(model, lock);
    model.status.state = ModelState::kUnloading;
    std::shared_ptr<Engine> engine = std::move(model.engine);
    lock.unlock();
    if (engine && !is_stopped_) log::info("unloading {}", engine->model().name);
    engine.reset();
    {
      const std::scoped_lock of_ledger(memory_.mutex);
      memory_.ledger.erase(model.sharing.model);
      ++memory_.changes;
    }
    lock.lock();
    model.has_place = model.is_closing = false;
    changed_.notify_all();
  } while (!model.waiters.empty() && !is_stopped_);
  model.idle_time = settings_.idle_time;
  model.status.state = ModelState::kUnloaded;
}

void Residents::try_to_load(Model& model, Lock& lock) {
  model.status.state = ModelState::kLoading;
  model.status.progress = {"Loading the model"};
  EngineOptions options = model.options;
  options.on_progress = [this, &model, given = options.on_progress](const Progress& progress) {
    check_running();
    if (given) given(progress);
    const Lock again(mutex_);
    model.status.progress = progress;
  };
  lock.unlock();
  std::shared_ptr<Engine> engine;
  std::exception_ptr failure;
  std::string problem;
  try {
    if (settings_.head) log::info("loading {}", model.sharing.name);
    engine = settings_.make_engine(options, settings_.head ? &model.sharing : nullptr);
  } catch (const std::exception& error) {
    failure = std::current_exception();
    problem = error.what();
    if (settings_.head && !is_stopped_)
      log::error("cannot load {}: {}", model.sharing.name, problem);
  }
  lock.lock();
  model.status.problem = std::move(problem);
  model.status.progress = {};
  model.status.used_at = WallClock::now();
  model.engine = std::move(engine);
  if (model.engine) {
    model.status.state = ModelState::kLoaded;
    model.status.users += static_cast<int>(model.waiters.size());
  }
  for (Waiter* const waiter : std::exchange(model.waiters, {}))
    *waiter = {failure == nullptr, failure};
  changed_.notify_all();
}

void Residents::await_closing(Model& model, Lock& lock) {
  constexpr std::chrono::milliseconds kLongest = std::chrono::years(10);
  while (true) {
    std::optional<WallClock::time_point>& expiry = model.status.expires_at;
    expiry.reset();
    if (model.idle_time) expiry = model.status.used_at + std::min(*model.idle_time, kLongest);
    if (model.is_idle() &&
        (model.is_closing || is_ending_ || (expiry && *expiry <= WallClock::now()))) {
      expiry.reset();
      return;
    }
    if (const auto until = expiry; until && model.is_idle()) {
      changed_.wait_until(lock, *until);
    } else {
      changed_.wait(lock);
    }
  }
}

std::shared_ptr<void> Residents::take_turn(Model& model) {
  std::shared_ptr<void> turn(nullptr, [this, &model](void* /*nothing*/) {
    const Lock lock(mutex_);
    turns_.remove(&model);
    model.has_place = true;
    changed_.notify_all();
  });
  Lock lock(mutex_);
  // If its first plan came to nothing, the model that has the turn may be waiting for it to go.
  if (std::exchange(model.has_place, false)) model.is_closing = false;
  model.status.progress = {"Waiting for room"};
  turns_.push_back(&model);
  changed_.notify_all();
  changed_.wait(lock, [&] { return turns_.front() == &model || is_stopped_; });
  check_running();
  while (settings_.most_loaded > 0 && std::ssize(others(model, false)) >= settings_.most_loaded)
    evict({others(model, false).front()}, true, lock);
  return turn;
}

std::vector<Ledger::Model> Residents::others(const Model& model, bool only_idle) const {
  std::vector<const Model*> placed;
  for (const auto& [name, other] : models_) {
    if (&other != &model && other.has_place && (!only_idle || other.is_idle() || other.is_closing))
      placed.push_back(&other);
  }
  std::ranges::sort(placed, {}, [](const Model* one) {
    return std::tuple(!one->is_closing, !one->is_idle(), one->status.used_at);
  });
  std::vector<Ledger::Model> ids(placed.size());
  std::ranges::transform(placed, ids.begin(), [](const Model* one) { return one->sharing.model; });
  return ids;
}

void Residents::evict(const std::set<Ledger::Model>& gone, bool waits, Lock& lock) {
  const auto is_left = [&](const auto& named) {
    return named.second.has_place && gone.contains(named.second.sharing.model);
  };
  for (auto& named : models_) {
    if (is_left(named)) named.second.is_closing = true;
  }
  changed_.notify_all();
  if (!waits) return;
  changed_.wait(lock, [&] { return std::ranges::none_of(models_, is_left) || is_stopped_; });
  check_running();
}

std::vector<ModelStatus> Residents::list() {
  std::vector<ModelStatus> all;
  std::vector<std::shared_ptr<Engine>> engines;
  {
    const Lock lock(mutex_);
    for (auto& [name, model] : models_) {
      all.push_back(model.status);
      all.back().users += static_cast<int>(model.waiters.size());
      if (model.engine) ++model.status.users;
      engines.push_back(model.engine ? lend(model, false) : nullptr);
    }
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!engines[i]) continue;
    all[i].info = engines[i]->model();
    all[i].engine = engines[i]->status();
  }
  return all;
}

std::vector<std::shared_ptr<Engine>> Residents::stop() {
  std::vector<std::shared_ptr<Engine>> engines;
  const Lock lock(mutex_);
  is_stopped_ = true;
  for (auto& [name, model] : models_) {
    if (!model.engine) continue;
    ++model.status.users;
    engines.push_back(lend(model, false));
  }
  changed_.notify_all();
  return engines;
}

}  // namespace baton
