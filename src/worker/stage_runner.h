#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "rpc/link.h"
#include "rpc/outbox.h"
#include "stage/stage.h"
#include "worker/inbox.h"
#include "worker/saved_queue.h"

namespace baton {

/// A worker's part in one epoch: the steps on their way in, through its stage, and out.
class StageRunner {
 public:
  /// What the head must hear of. Called on any thread.
  struct Listener {
    std::function<void(const std::string& reason)> on_failure;
    /// The link that `forward` was given has broken, or the group that `join` was.
    std::function<void(bool was_silent)> on_link_break;
  };

  /// `stage` and what `listener` uses must live until `close`.
  StageRunner(std::uint64_t ticket, Stage& stage, LinkLimits link, Listener listener);
  ~StageRunner() { close(); }

  std::uint64_t ticket() const { return ticket_; }
  /// The number of the step that the stage needs next.
  std::int64_t expected();
  /// Why the runner has ended by itself. Empty if it has not.
  std::string failure();

  /// Queues the link's steps, but for those that came before, until the link breaks. A step that is
  /// malformed, out of order or beyond the head's credit ends the runner.
  void receive_from(Link& link);
  /// Sends the finished steps from `first` on, until the link breaks or the runner ends. True if
  /// the far end fell silent.
  bool send_to(Link& link, std::int64_t first);
  /// What the stage saves from now on goes to the result, and no longer to any earlier one.
  std::shared_ptr<SavedQueue> collect();

  // Only one thread at a time may call the next three methods.
  /// Gives the stage its links to its group. Throws `kInvalidArgument` for a second group.
  void join(std::shared_ptr<Exchange> exchange);
  /// Runs `send_to` in the background, in place of any earlier link. A null link only ends that.
  void forward(OpenedLink next);
  /// Waits for the step that is being computed, and drops the others.
  void close();

 private:
  bool accept(Step step);
  void check_credit(const Step& step);
  void compute();
  void watch(const std::function<void()>& work);
  void give_up(std::string_view reason);

  const std::uint64_t ticket_;
  Stage& stage_;
  const Listener listener_;
  std::mutex mutex_;
  bool is_open_ = true;
  std::string failure_;
  std::int64_t expected_ = 0;
  /// The sizes of the steps that have come, and have not returned to the head.
  std::deque<std::size_t> held_;
  /// Null until the head collects.
  std::shared_ptr<SavedQueue> saved_;
  std::atomic<std::int64_t> computed_ = 0;
  Inbox inbox_;
  Outbox outbox_;
  std::shared_ptr<Exchange> exchange_;
  std::jthread follower_;
  std::jthread forwarder_;
  std::jthread computer_;
};

}  // namespace baton
