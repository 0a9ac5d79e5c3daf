#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "baton/worker.h"
#include "rpc/transport.h"
#include "worker/layer_cache.h"
#include "worker/stage_runner.h"

namespace baton {

/// A worker's end of one Session call. It may outlive the call, and then does nothing.
class Call {
 public:
  using Stream = grpc::ServerReaderWriter<wire::Report, wire::Order>;

  Call(grpc::ServerContext& context, Stream& stream) : context_(&context), stream_(&stream) {}

  // For the call's own thread.
  /// False once the call has ended.
  bool read(wire::Order& order) { return stream_->Read(&order); }
  bool is_cancelled() const { return context_->IsCancelled(); }
  /// Before the call's handler returns.
  void close();

  // For any thread.
  void send(const wire::Report& report);
  void cancel();
  std::stop_token stop_token() const { return stop_.get_token(); }

 private:
  std::stop_source stop_;
  std::mutex context_mutex_;
  grpc::ServerContext* context_;
  std::mutex stream_mutex_;
  Stream* stream_;
};

/// One head's use of a worker for one model, through any number of calls and epochs.
class Lease {
 public:
  /// `options` and `key` must outlive it. `capacity` is for all of the head's models together.
  Lease(const WorkerOptions& options, const std::optional<ClusterKey>& key, Capacity capacity);
  ~Lease() { end(); }

  /// Sends `welcome`, and follows the orders. True if the call broke off, so that the head may come
  /// back in another; false if the lease is over.
  bool serve(const std::shared_ptr<Call>& call, wire::Welcome welcome);
  /// Tells the head that the worker is to stop, now or when it comes back.
  void announce_leaving();
  /// Null while it is no stage.
  std::shared_ptr<StageRunner> runner();
  /// Waits for the order in hand, and frees the slice.
  void end();

 private:
  void follow(wire::Order& order, Call& call);
  wire::Measured measure(const wire::Measure& order, const std::stop_token& stop) const;
  bool forward(const wire::Forward& order, StageRunner& runner, const std::stop_token& stop) const;
  int open_door();
  bool meet(const wire::Meet& order, const Socket& door, const std::stop_token& stop);
  bool load(wire::Load& message, Call& call);
  void check_memory(const LoadOrder& order) const;
  void close_runner();
  void unload();
  void alert(const wire::Report& report);

  const WorkerOptions& options_;
  const std::optional<ClusterKey>& key_;
  const Capacity capacity_;

  /// Held while an order is followed. It guards the slice.
  std::mutex order_mutex_;
  bool has_ended_ = false;
  std::optional<LayerCache> cache_;
  std::unique_ptr<Stage> stage_;
  /// What `stage_` was loaded with.
  std::optional<Division> division_;
  LinkLimits link_;
  /// Open from the head's order until the next.
  Socket door_;
  /// The digest of the order that loaded `stage_`.
  std::string loaded_;

  std::mutex mutex_;
  std::shared_ptr<Call> call_;
  std::shared_ptr<StageRunner> runner_;
  bool is_leaving_ = false;
};

}  // namespace baton
