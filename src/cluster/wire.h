#pragma once

// What the head's and the workers' ends of the protocol share.

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "base/address.h"
#include "base/capacity.h"
#include "cluster/load_order.h"
#include "stage/step.h"
#include "worker.grpc.pb.h"

namespace baton {

/// A step's rows times a wide model's hidden state is far above gRPC's default of 4 MiB.
inline constexpr int kMaxMessageBytes = 512 << 20;

wire::Version this_version();
/// Such as "protocol 1, llama.cpp b9222". Stages work together only if these are equal.
std::string describe(const wire::Version& version);

/// Leaves the tokens out.
void encode(const Step& step, wire::Step& message);
/// Throws `kInvalidArgument` if the message's parts do not agree.
Step decode(const wire::Step& message);

void encode(const Capacity& capacity, wire::Welcome& message);
Capacity decode(const wire::Welcome& message);

void encode(const LoadOrder& order, wire::Load& message);
/// Throws `kInvalidArgument` if the manifest is malformed.
LoadOrder decode(const wire::Load& message);

/// Keeps gRPC's own log lines off standard error; its failures reach us as statuses.
void quiet_grpc();

/// A connection of its own to a worker. gRPC pings it from its own threads, so its calls fail
/// after `silence` if the worker is frozen or cut off, but not if it is only slow.
std::shared_ptr<grpc::Channel> open_channel(const Address& address,
                                            std::chrono::milliseconds silence);

/// Times a few small messages and a large one. Nothing if the worker does not answer in time.
std::optional<LinkSpeed> time_link(const std::shared_ptr<grpc::Channel>& channel);

/// The sending end of a Feed call.
class StepSender {
 public:
  explicit StepSender(const std::shared_ptr<grpc::Channel>& channel);

  /// False if the worker cannot be reached, or is not part of that ring.
  bool open(std::uint64_t ring);
  /// False once the stream is broken. For one thread at a time.
  bool send(const Step& step);
  /// Waits until the stream is broken, which `send` would notice only with a step to send.
  void wait_until_broken();
  /// Breaks the stream. For any thread.
  void cancel() { context_.TryCancel(); }

 private:
  std::unique_ptr<wire::Worker::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<wire::FeedMessage, wire::Ready>> stream_;
};

}  // namespace baton
