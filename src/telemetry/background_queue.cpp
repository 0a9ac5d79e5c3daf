#include "telemetry/background_queue.h"

#include "base/log.h"

namespace baton {
namespace {

constexpr std::size_t kMostBacklogBytes = std::size_t{32} << 20;
constexpr std::size_t kLeastTaskBytes = 512;

}  // namespace

BackgroundQueue::~BackgroundQueue() {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, kPatienceAtEnd, [this] { return tasks_.empty(); }))
    log::warning("{} events are lost, since their reader has not caught up", tasks_.size());
}

bool BackgroundQueue::has_room() const {
  const std::scoped_lock lock(mutex_);
  return bytes_ < kMostBacklogBytes;
}

void BackgroundQueue::post(std::function<void()> task, std::size_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    bytes_ += tasks_.emplace_back(Task{std::move(task), bytes + kLeastTaskBytes}).bytes;
  }
  changed_.notify_all();
}

void BackgroundQueue::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !tasks_.empty(); }) && !stop.stop_requested()) {
    const Task& task = tasks_.front();
    lock.unlock();
    task.run();
    lock.lock();
    bytes_ -= task.bytes;
    tasks_.pop_front();
    if (tasks_.empty()) changed_.notify_all();
  }
}

}  // namespace baton
