#pragma once

#include <condition_variable>
#include <exception>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "baton/models.h"
#include "head/sharing.h"

namespace baton {

/// Decides which models are loaded. Each has a thread that loads it, keeps it, and unloads it.
///
/// Nobody starves, since models get their places in the order in which they asked, a model that has
/// to go takes no new callers, and every caller that waited for a load is served by it.
class Residents : public std::enable_shared_from_this<Residents> {
 public:
  using Factory = std::function<std::shared_ptr<Engine>(const EngineOptions&, const Sharing*)>;

  struct Settings {
    Factory make_engine;
    int most_loaded = 0;
    std::optional<std::chrono::milliseconds> idle_time;
    /// Absent if the one model has the machines to itself.
    std::optional<Capacity> head;
    std::uint64_t head_id = 0;
  };

  explicit Residents(Settings settings);
  ~Residents();

  /// As `ModelPool`'s. The options count at the model's next load.
  std::shared_ptr<Engine> acquire(const std::string& name, const EngineOptions& options,
                                  const std::function<bool()>& keeps_waiting);
  void load(const std::string& name, const EngineOptions& options);
  void unload(const std::string& name, bool waits);
  void keep_for(const std::string& name, std::optional<std::chrono::milliseconds> idle_time);

  /// Those that have ever been asked for.
  std::vector<ModelStatus> list();
  /// Calls off the loads, and refuses further ones. Returns the engines that are loaded.
  std::vector<std::shared_ptr<Engine>> stop();
  bool is_stopped() const { return is_stopped_; }

 private:
  using Lock = std::unique_lock<std::mutex>;
  using WallClock = std::chrono::system_clock;

  struct Waiter {
    bool is_served = false;
    std::exception_ptr failure;
  };

  struct Model {
    Sharing sharing;
    EngineOptions options;
    /// Its `users` only counts the engines that are given out.
    ModelStatus status;
    std::shared_ptr<Engine> engine;
    std::list<Waiter*> waiters;
    std::optional<std::chrono::milliseconds> idle_time;
    /// The ledger has it.
    bool has_place = false;
    /// It is unloaded as soon as it has no users.
    bool is_closing = false;
    std::jthread thread;

    bool is_idle() const { return status.state == ModelState::kLoaded && status.users == 0; }
  };

  // All but `live`, `take_turn` and the lent engine's release are called with the lock held.
  Model& model_named(const std::string& name);
  void start(Model& model, const EngineOptions& options);
  void live(Model& model);
  void try_to_load(Model& model, Lock& lock);
  void await_closing(Model& model, Lock& lock);
  std::shared_ptr<Engine> lend(Model& model, bool counts_as_use);
  std::shared_ptr<void> take_turn(Model& model);
  std::vector<Ledger::Model> others(const Model& model, bool only_idle) const;
  void evict(const std::set<Ledger::Model>& gone, bool waits, Lock& lock);
  void check_running() const;

  const Settings settings_;
  SharedMemory memory_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> is_stopped_ = false;
  bool is_ending_ = false;
  /// Those that wait for a place. The first has the turn.
  std::list<const Model*> turns_;
  std::map<std::string, Model> models_;
};

}  // namespace baton
