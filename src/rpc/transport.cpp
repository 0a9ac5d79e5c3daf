#include "rpc/transport.h"

#include <absl/log/globals.h>
#include <grpcpp/create_channel_posix.h>

#include <algorithm>

#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/text.h"
#include "base/types.h"
#include "rpc/link_timing.h"

namespace baton {
namespace {

grpc::ChannelArguments arguments_for(const Dialer& dialer) {
  quiet_grpc();
  const int silence_ms =
      static_cast<int>(std::clamp<std::int64_t>(dialer.silence.count(), 100, 1 << 30));
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(Step::kMaxBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, std::clamp(silence_ms / 4, 100, 1000));
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, silence_ms);
  arguments.SetInt("grpc.http2.ping_timeout_ms", silence_ms);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (dialer.key) arguments.SetSslTargetNameOverride(ClusterKey::kName);
  return arguments;
}

std::shared_ptr<grpc::ChannelCredentials> credentials_for(const Dialer& dialer) {
  if (!dialer.key) return grpc::InsecureChannelCredentials();
  const auto& [private_key, certificate] = *dialer.key;
  return grpc::SslCredentials({certificate, private_key, private_key.empty() ? "" : certificate});
}

}  // namespace

void quiet_grpc() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (!environment_variable("GRPC_VERBOSITY"))
      absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  });
}

std::shared_ptr<void> keep_grpc_running() {
  quiet_grpc();
  grpc_init();
  return {nullptr, [](void* /*nothing*/) { grpc_shutdown(); }};
}

std::shared_ptr<grpc::ServerCredentials> server_credentials(const std::optional<ClusterKey>& key,
                                                            Callers callers) {
  if (!key) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      callers == Callers::kWithKey ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                   : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = key->certificate;
  options.pem_key_cert_pairs.push_back({key->private_key, key->certificate});
  return grpc::SslServerCredentials(options);
}

void limit_server(grpc::ServerBuilder& builder, std::chrono::milliseconds silence,
                  int largest_message) {
  // Each call has a thread. A ring needs four on a worker, and a joined machine one on the head.
  constexpr int kMostThreads = 160;
  const int silence_ms = static_cast<int>(silence.count());
  builder.SetMaxReceiveMessageSize(largest_message);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMostThreads));
  // A compressed message could be any size.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP})
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, std::clamp(silence_ms / 4, 100, 5000));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, silence_ms);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", silence_ms);
}

void accept_connection(grpc::experimental::PassiveListener& listener, Socket socket) {
  if (const absl::Status status = listener.AcceptConnectedFd(socket.release()); !status.ok())
    log::write(log::Level::kDebug, status.message());
}

std::shared_ptr<grpc::Channel> open_channel(const Address& address, const Dialer& dialer,
                                            const std::stop_token& stop) {
  if (dialer.call_back) {
    Socket socket = dialer.call_back(stop);
    return socket ? channel_over(std::move(socket), dialer) : nullptr;
  }
  if (!address.is_numeric())
    fail(ErrorKind::kInvalidArgument, "{} is not a numeric address", address.to_string());
  const grpc::ChannelArguments arguments = arguments_for(dialer);
  const std::string target = address.to_string();
  return grpc::CreateCustomChannel((target.starts_with('[') ? "ipv6:" : "ipv4:") + target,
                                   credentials_for(dialer), arguments);
}

std::shared_ptr<grpc::Channel> channel_over(Socket socket, const Dialer& dialer) {
  grpc::ChannelArguments arguments = arguments_for(dialer);
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, ClusterKey::kName);
  return grpc::experimental::CreateChannelFromFd(socket.release(), credentials_for(dialer),
                                                 arguments);
}

Reach try_to_connect(grpc::Channel& channel, Clock::duration patience,
                     const std::stop_token& stop) {
  const Clock::time_point deadline = Clock::now() + patience;
  while (true) {
    const grpc_connectivity_state state = channel.GetState(true);
    if (state == GRPC_CHANNEL_READY) return Reach::kConnected;
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE) return Reach::kRefused;
    if (stop.stop_requested() || Clock::now() >= deadline) return Reach::kNoAnswer;
    channel.WaitForStateChange(state,
                               std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  }
}

bool was_silence(const grpc::Status& status) {
  // gRPC tells only in words. Were they to change, a silent worker would be waited for twice.
  return mentions(status, "timeout") || mentions(status, "timed out");
}

bool mentions(const grpc::Status& status, std::string_view words) {
  return contains(replaced(lower_case(status.error_message()), "_", " "), words);
}

grpc::Status echo(const wire::Payload& payload, wire::Payload& reply) {
  reply.mutable_bytes()->resize(std::min<std::size_t>(payload.reply_bytes(), kLargestEcho));
  return grpc::Status::OK;
}

std::optional<Clock::duration> time_echo(const std::shared_ptr<grpc::Channel>& channel,
                                         std::size_t bytes, const std::stop_token& stop,
                                         Direction direction) {
  wire::Payload payload;
  payload.mutable_bytes()->resize(direction == Direction::kOut ? bytes : 0);
  payload.set_reply_bytes(direction == Direction::kOut ? 0 : static_cast<std::uint32_t>(bytes));
  wire::Payload reply;
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
  const std::stop_callback on_stop(stop, [&context] { context.TryCancel(); });
  const auto stub = wire::Worker::NewStub(channel);
  const Clock::time_point start = Clock::now();
  if (!stub->Echo(&context, payload, &reply).ok()) return std::nullopt;
  return Clock::now() - start;
}

std::optional<LinkSpeed> time_link(const std::shared_ptr<grpc::Channel>& channel,
                                   Direction direction) {
  constexpr LinkTrial kTrial{.small_echoes = 4, .large_echoes = 2, .large_bytes = kLargestEcho};
  return kTrial.run([&](std::size_t bytes) { return time_echo(channel, bytes, {}, direction); });
}

std::optional<LinkTimes> time_both_ways(const std::shared_ptr<grpc::Channel>& channel) {
  if (try_to_connect(*channel, std::chrono::seconds(2)) != Reach::kConnected) return std::nullopt;
  const std::optional<LinkSpeed> out = time_link(channel, Direction::kOut);
  const std::optional<LinkSpeed> back = out ? time_link(channel, Direction::kBack) : std::nullopt;
  if (!out || !back) return std::nullopt;
  return LinkTimes{out->seconds, out->bytes_per_second, back->bytes_per_second};
}

}  // namespace baton
