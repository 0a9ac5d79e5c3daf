#pragma once

// Workers in this process, on in-memory links, that fail on demand. Their stages compute a hash in
// place of a model, over a KV cache that shows any row that is lost, repeated or out of order.

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "head/stage_loader.h"
#include "rpc/memory_link.h"
#include "worker/stage_runner.h"

namespace baton {

class FakeSession;

/// What the next step of a stage is to suffer.
struct StageFaults {
  std::atomic<int> delay_microseconds = 0;
  std::atomic<bool> throws = false;
  /// The blank rows that it did not need, since it had kept its cache through a new epoch.
  std::atomic<std::int64_t> rows_kept = 0;
};

/// The greedy continuation of `prompt` on fake stages, worked out without steps or stages.
std::vector<Token> fake_output(const ModelFile& model, std::vector<Token> prompt, int tokens);

/// For the head. `faults` must outlive its stages.
StageFactory fake_stages(StageFaults& faults);

/// A worker's machine. For any thread.
class FakeWorker {
 public:
  /// Ends the process, with all that it held.
  void kill();
  /// Breaks every connection and lets none be made, but the process keeps its stage.
  void cut_off();
  /// Undoes either of those.
  void rejoin();
  void break_session();
  /// The `which`-th of its links, counted round.
  void break_link(int which);
  /// As at SIGTERM. The process ends once it is released.
  void leave();

  StageFaults faults;
  std::atomic<bool> reaches_others = true;

 private:
  friend class FakeSession;

  void tell(const std::function<void(FakeSession&)>& news);
  void unload();
  OpenedLink open_link(LinkRole role, std::uint64_t ticket, std::int64_t first_step);

  std::recursive_mutex mutex_;
  bool is_reachable_ = true;
  std::uint64_t instance_ = 1;
  std::unique_ptr<Stage> stage_;
  std::optional<Division> division_;
  std::shared_ptr<Exchange> exchange_;
  std::vector<std::weak_ptr<Link>> links_;
  /// Apart from `mutex_`, which is held while the runner's threads are joined.
  std::mutex session_mutex_;
  FakeSession* session_ = nullptr;
  std::shared_ptr<StageRunner> runner_;
};

struct FakeNetwork {
  ~FakeNetwork() {
    for (auto& [address, worker] : workers) worker.kill();
  }

  /// The network must outlive them.
  SessionFactory sessions();

  /// By address. It must not change while there are sessions.
  std::map<std::string, FakeWorker> workers;
  /// Called before each of the head's orders, so that a fault can strike in a recovery.
  std::function<void()> before_order = [] {};
  /// The ticket of the latest meeting of a group, and its members' links.
  std::mutex meeting_mutex;
  std::uint64_t meeting = 0;
  std::vector<std::shared_ptr<Exchange>> members;
};

}  // namespace baton
