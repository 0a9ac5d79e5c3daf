#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "rpc/outbox.h"
#include "rpc/transport.h"
#include "stage/stage.h"
#include "worker/inbox.h"

namespace baton {

/// A worker's part in one epoch: the steps on their way in, through its stage, and out.
class StageRunner {
 public:
  /// Gets what the head must hear of, on any thread: a failure, or a broken link.
  using Alarm = std::function<void(const wire::Report&)>;

  /// How long a worker tries to reach the next, before the head relays instead.
  static constexpr std::chrono::seconds kPatienceWithNext{2};

  /// `stage` and what `alarm` uses must live until `close`.
  StageRunner(std::uint64_t ticket, Stage& stage, LinkLimits link, Alarm alarm);
  ~StageRunner() { close(); }

  std::uint64_t ticket() const { return ticket_; }
  /// The number of the step that it needs next.
  std::int64_t expected();
  /// Queues a step, unless it has had it already. False if the runner has ended, as it does over a
  /// step that is malformed, out of order or beyond the head's credit.
  bool accept(const wire::Step& message);
  Outbox& outbox() { return outbox_; }
  /// Why it has ended by itself. Empty if it has not.
  std::string failure();

  // These two are for one thread at a time.
  /// Sends finished steps on to the worker that `order` names, and no longer to any other. False if
  /// it names none, or one that cannot be reached.
  bool forward(const wire::Link& order, const std::optional<ClusterKey>& key,
               const std::stop_token& stop);
  /// Waits for the step that is being computed, and drops the others.
  void close();

 private:
  void check_credit(const Step& step);
  void compute();
  void give_up(std::string_view reason);
  void stop_forwarding();

  const std::uint64_t ticket_;
  Stage& stage_;
  const Alarm alarm_;
  std::mutex mutex_;
  bool is_open_ = true;
  std::string failure_;
  std::int64_t expected_ = 0;
  /// The sizes of the steps that have come and are not returned.
  std::deque<std::size_t> held_;
  std::atomic<std::int64_t> computed_ = 0;
  Inbox inbox_;
  Outbox outbox_;
  std::unique_ptr<StepSender> next_;
  std::jthread forwarder_;
  std::jthread link_watcher_;
  std::jthread computer_;
};

}  // namespace baton
