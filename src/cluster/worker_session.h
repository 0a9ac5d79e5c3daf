#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "base/channel.h"
#include "cluster/inbox.h"
#include "cluster/layer_cache.h"
#include "cluster/wire.h"
#include "cluster/worker.h"
#include "stage/stage.h"

namespace baton {

/// One head's use of a worker: its slice, and the steps on their way in and out.
class WorkerSession {
 public:
  using Stream = grpc::ServerReaderWriter<wire::Report, wire::Order>;

  /// `options` and `stream` must outlive the call of `serve`.
  WorkerSession(const WorkerOptions& options, std::uint64_t ring, Stream& stream);

  std::uint64_t ring() const { return ring_; }

  /// Follows the head's orders until it hangs up, and then frees the slice.
  void serve();

  /// Queues a step from the stage before. False once the session has ended or failed.
  bool accept(const wire::Step& message);

  /// Waits for a finished step, on the last worker. Nothing once the session has ended.
  std::optional<Step> take_result() { return outgoing_.pop(); }

 private:
  void measure(const wire::Measure& order);
  void load(const LoadOrder& order);
  void link(const wire::Link& order);
  void compute_steps();
  void forward_steps(StepSender& next);
  void report(const wire::Report& report);
  void report_failure(const std::string& message, bool next_is_lost = false);

  const WorkerOptions& options_;
  const std::uint64_t ring_;
  std::mutex stream_mutex_;
  /// Null once the session has failed or ended.
  Stream* reports_;
  Stream& orders_;
  Inbox incoming_;
  Channel<Step> outgoing_;
  std::optional<LayerCache> cache_;
  std::optional<Stage> stage_;
  std::optional<StepSender> next_;
  std::jthread computer_;
  std::jthread forwarder_;
  std::jthread link_watcher_;
};

}  // namespace baton
