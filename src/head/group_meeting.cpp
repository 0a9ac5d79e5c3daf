#include "head/group_meeting.h"

#include <algorithm>
#include <future>
#include <mutex>

#include "base/log.h"
#include "rpc/dialer.h"
#include "rpc/link_timing.h"

namespace baton {

bool hold_meeting(std::span<WorkerSession* const> workers, const HeadInGroup& head, Meeting meeting,
                  const std::stop_token& stop) {
  // One at a time, since a worker may have one port for the groups of all models.
  static std::mutex turn;
  const std::scoped_lock lock(turn);
  meeting.ticket = draw_number();
  meeting.members = static_cast<int>(workers.size()) + (head ? 1 : 0);
  std::vector<Address> addresses;
  for (WorkerSession* const worker : workers) {
    const std::optional<Address> address = worker->open_for_group();
    if (!address) return false;
    addresses.push_back(*address);
  }
  // The head must not wait for a worker that has given up, or has been lost.
  std::stop_source is_off;
  const std::stop_callback on_stop(stop, [&] { is_off.request_stop(); });
  std::vector<std::future<void>> orders;
  for (WorkerSession* const worker : workers) {
    orders.push_back(std::async(std::launch::async, [worker, meeting, &is_off] {
      try {
        if (!worker->meet(meeting)) is_off.request_stop();
      } catch (...) {
        is_off.request_stop();
        throw;
      }
    }));
    meeting.earlier.push_back(addresses[meeting.earlier.size()]);
  }
  const std::shared_ptr<Exchange> own =
      head ? workers.front()->meet_here(meeting, is_off.get_token()) : nullptr;
  if (own) {
    const std::stop_callback on_off(is_off.get_token(), [&] { own->cancel(); });
    head(own);
  }
  for (std::future<void>& order : orders) order.get();
  return !is_off.stop_requested() && (own || !head);
}

std::optional<LinkSpeed> time_group_link(WorkerSession& worker) {
  constexpr LinkTrial kTrial{.small_echoes = 8, .large_echoes = 3, .large_bytes = 256 << 10};
  std::optional<LinkSpeed> speed;
  const auto time = [&](const std::shared_ptr<Exchange>& link) {
    try {
      speed = kTrial.run([&](std::size_t bytes) {
        const std::string message(bytes, '\0');
        const Clock::time_point start = Clock::now();
        link->send(0, message);
        link->receive(0, {});
        return Clock::now() - start;
      });
    } catch (const GroupBroken& error) {
      log::write(log::Level::kDebug, error.what());
    }
    link->cancel();
  };
  hold_meeting(std::array{&worker}, time, {.is_trial = true}, {});
  return speed;
}

}  // namespace baton
