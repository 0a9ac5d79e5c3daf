#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "placement/ledger.h"

namespace baton {

/// The memory that several models share.
struct SharedMemory {
  /// What the head's machine offered before any was loaded.
  Capacity head;
  /// Guards the ledger. It is held while a model plans, so that no two take the same memory.
  std::mutex mutex;
  Ledger ledger;
  /// Changes whenever a model that did not fit might now.
  std::atomic<std::uint64_t> changes = 0;
};

/// One model's ties to the others on the same workers. The functions are for any thread.
struct Sharing {
  std::string name;
  /// See `WorkerPool`.
  std::uint64_t head = 0;
  Ledger::Model model = 0;
  SharedMemory* memory = nullptr;
  /// Waits until the models that came earlier have their places. The turn lasts as the result does.
  std::function<std::shared_ptr<void>()> take_turn;
  /// The others that hold memory, the one that is missed least first. With `only_idle`, none that
  /// has a request.
  std::function<std::vector<Ledger::Model>(bool only_idle)> others;
  /// Has them unloaded once their requests have ended. With `waits`, returns only then.
  std::function<void(const std::set<Ledger::Model>&, bool waits)> evict;
};

}  // namespace baton
