#include "head/worker_session.h"

#include "base/fail.h"

namespace baton {

WorkerSession::State WorkerSession::state() const {
  const std::scoped_lock lock(mutex_);
  return state_;
}

void WorkerSession::update(const std::function<void(State&)>& change) {
  const std::scoped_lock lock(mutex_);
  change(state_);
  changes_.notify();
}

void WorkerSession::check_connected() const {
  if (const std::optional<Disconnect> why = state().disconnect) {
    throw WorkerLost(fmt::format("cannot use the worker {}: {}", address_.to_string(), why->reason),
                     why->kind);
  }
}

void WorkerSession::hang_up(Disconnect why) {
  update([&](State& now) { now.disconnect = now.disconnect.value_or(why); });
  cancel();
}

}  // namespace baton
