#pragma once

// gRPC's connections to workers.

#include <grpcpp/grpcpp.h>

#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "base/address.h"
#include "base/capacity.h"
#include "rpc/dialer.h"
#include "rpc/wire.h"
#include "worker.grpc.pb.h"

namespace baton {

/// Keeps gRPC's own log lines off standard error; its failures reach us as statuses.
void quiet_grpc();

/// gRPC otherwise shuts down whenever its last connection goes, as it does between two attempts.
std::shared_ptr<void> keep_grpc_running();

enum class Callers { kWithKey, kAlsoWithoutKey };
/// With a key, they let in only those who have it too or, if so asked, who show no certificate.
std::shared_ptr<grpc::ServerCredentials> server_credentials(const std::optional<ClusterKey>& key,
                                                            Callers callers = Callers::kWithKey);

/// Bounds a server's threads and messages, and has it drop a caller after so much silence.
void limit_server(grpc::ServerBuilder& builder, std::chrono::milliseconds silence,
                  int largest_message);

/// Has a server serve a connection that it has not accepted itself.
void accept_connection(grpc::experimental::PassiveListener& listener, Socket socket);

/// A connection of its own to a worker. gRPC pings it from its own threads, so its calls fail
/// after the dialer's silence if the worker is frozen or cut off, but not if it is only slow.
/// Throws `kInvalidArgument` unless the address is numeric. Null if the worker was to call back,
/// and has not.
std::shared_ptr<grpc::Channel> open_channel(const Address& address, const Dialer& dialer,
                                            const std::stop_token& stop = {});

/// The same over a connection that is there. The dialer's key may lack its private half.
std::shared_ptr<grpc::Channel> channel_over(Socket socket, const Dialer& dialer);

enum class Reach { kConnected, kRefused, kNoAnswer };
/// Makes one attempt to connect. After `kRefused`, a call fails at once with the reason.
Reach try_to_connect(grpc::Channel& channel, Clock::duration patience,
                     const std::stop_token& stop = {});

/// Whether a call failed because its pings went unanswered.
bool was_silence(const grpc::Status& status);

/// Whether the words are in the reason, however OpenSSL or BoringSSL spells them.
bool mentions(const grpc::Status& status, std::string_view words);
inline bool has_other_key(const grpc::Status& status) {
  return mentions(status, "certificate verify failed");
}

inline constexpr int kLargestEcho = 512 << 10;
/// Serves `Echo`.
grpc::Status echo(const wire::Payload& payload, wire::Payload& reply);

enum class Direction { kOut, kBack };

/// The round trip of one message, with that many bytes one way. Nothing if there is no answer in
/// time, or at a stop.
std::optional<Clock::duration> time_echo(const std::shared_ptr<grpc::Channel>& channel,
                                         std::size_t bytes, const std::stop_token& stop = {},
                                         Direction direction = Direction::kOut);

/// Times a few small messages and a large one. Nothing if the worker does not answer in time.
std::optional<LinkSpeed> time_link(const std::shared_ptr<grpc::Channel>& channel,
                                   Direction direction = Direction::kOut);

/// Connects first, if that takes no more than two seconds.
std::optional<LinkTimes> time_both_ways(const std::shared_ptr<grpc::Channel>& channel);

/// Both ends of a call with two streams may be used at once, but it may be finished only while
/// nobody writes.
template <typename Out, typename In>
class TwoWayCall {
 public:
  using Stream = grpc::ClientReaderWriter<Out, In>;

  grpc::ClientContext* context() { return &context_; }
  /// Before any other thread uses the call, but for `cancel`.
  void start(std::unique_ptr<Stream> stream) { stream_ = std::move(stream); }

  /// False once the call has ended. For any thread.
  bool write(const Out& message) {
    const std::scoped_lock lock(mutex_);
    return stream_ && !is_finished_ && stream_->Write(message);
  }
  /// Only one thread may call this and the next method.
  bool read(In& message) { return stream_->Read(&message); }
  grpc::Status finish() {
    const std::scoped_lock lock(mutex_);
    is_finished_ = true;
    return stream_->Finish();
  }
  /// For any thread.
  void cancel() { context_.TryCancel(); }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<Stream> stream_;
  std::mutex mutex_;
  bool is_finished_ = false;
};

}  // namespace baton
