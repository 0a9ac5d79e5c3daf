#pragma once

#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/channel.h"
#include "cluster/assembly.h"
#include "cluster/head_stage.h"

namespace baton {

/// Carries steps through the workers and the head's own stage. Sending, receiving and computing
/// each have a thread, so none can wait for another. With no workers only the last is left.
class Ring {
 public:
  /// Called on the ring's threads.
  struct Listener {
    /// Gets each step back with its logits, in the order of submission.
    std::function<void(Step)> on_step;
    /// Called at most once. The ring does nothing more, and has released its workers.
    std::function<void(const Error&)> on_failure;
  };

  /// `model` and `head`, which has the assembly's last stage, must outlive the ring.
  Ring(const ModelFile& model, HeadStage& head, Assembly stages, Listener listener);
  ~Ring();

  /// Never blocks. For `awaits_verdicts`, see `HeadStage::expect`.
  void submit(Step step, bool awaits_verdicts);

  std::vector<StageStatus> statuses() const;

 private:
  /// Runs `work` on a new thread, and counts an exception as the loss of that stage.
  void start(std::size_t stage, std::function<void()> work);
  void send_steps();
  void receive_steps();
  void compute_steps();
  void count_busy_time(const Step& step);
  void lose(std::size_t stage, std::string_view reason);
  void stop();

  const ModelFile& model_;
  HeadStage& head_;
  Assembly stages_;
  Listener listener_;
  mutable std::mutex mutex_;
  bool stopped_ = false;
  Channel<Step> to_workers_;
  std::vector<std::jthread> threads_;
};

}  // namespace baton
