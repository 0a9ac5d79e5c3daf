#include "telemetry/courier.h"

#include "base/log.h"

namespace baton {
namespace {

constexpr std::size_t kMostBacklogBytes = std::size_t{32} << 20;
constexpr std::size_t kLeastErrandBytes = 512;

}  // namespace

Courier::~Courier() {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, kPatienceAtEnd, [this] { return errands_.empty(); }))
    log::warning("{} events are lost, since their reader has not caught up", errands_.size());
}

bool Courier::has_room() const {
  const std::scoped_lock lock(mutex_);
  return bytes_ < kMostBacklogBytes;
}

void Courier::post(std::function<void()> errand, std::size_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    bytes_ += errands_.emplace_back(Errand{std::move(errand), bytes + kLeastErrandBytes}).bytes;
  }
  changed_.notify_all();
}

void Courier::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !errands_.empty(); }) &&
         !stop.stop_requested()) {
    const Errand& errand = errands_.front();
    lock.unlock();
    errand.run();
    lock.lock();
    bytes_ -= errand.bytes;
    errands_.pop_front();
    if (errands_.empty()) changed_.notify_all();
  }
}

}  // namespace baton
