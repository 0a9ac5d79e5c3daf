#include "rpc/transport.h"

#include <absl/log/globals.h>

#include <algorithm>

#include "base/fail.h"
#include "base/machine.h"
#include "base/text.h"
#include "base/types.h"

namespace baton {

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

std::shared_ptr<grpc::ServerCredentials> server_credentials(const std::optional<ClusterKey>& key) {
  if (!key) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = key->certificate;
  options.pem_key_cert_pairs.push_back({key->private_key, key->certificate});
  return grpc::SslServerCredentials(options);
}

std::shared_ptr<grpc::Channel> open_channel(const Address& address, const Dialer& dialer) {
  if (!address.is_numeric())
    fail(ErrorKind::kInvalidArgument, "{} is not a numeric address", address.to_string());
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
  const auto credentials =
      dialer.key ? grpc::SslCredentials(
                       {dialer.key->certificate, dialer.key->private_key, dialer.key->certificate})
                 : grpc::InsecureChannelCredentials();
  const std::string target = address.to_string();
  return grpc::CreateCustomChannel((target.starts_with('[') ? "ipv6:" : "ipv4:") + target,
                                   credentials, arguments);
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
  const std::string words = lower_case(status.error_message());
  return words.find("timeout") != std::string::npos || words.find("timed out") != std::string::npos;
}

std::optional<Clock::duration> time_echo(const std::shared_ptr<grpc::Channel>& channel,
                                         std::size_t bytes, const std::stop_token& stop) {
  wire::Payload payload;
  payload.mutable_bytes()->resize(bytes);
  wire::Ready ready;
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
  const std::stop_callback on_stop(stop, [&context] { context.TryCancel(); });
  const auto stub = wire::Worker::NewStub(channel);
  const Clock::time_point start = Clock::now();
  if (!stub->Echo(&context, payload, &ready).ok()) return std::nullopt;
  return Clock::now() - start;
}

std::optional<LinkSpeed> time_link(const std::shared_ptr<grpc::Channel>& channel) {
  constexpr std::size_t kLarge = 512 << 10;
  bool answers = true;
  // The first of each size pays for setting up.
  const auto best_seconds = [&](std::size_t bytes, int count) {
    Clock::duration best = Clock::duration::max();
    for (; answers && count > 0; --count) {
      const std::optional<Clock::duration> time = time_echo(channel, bytes);
      answers = time.has_value();
      best = std::min(best, time.value_or(best));
    }
    return in_seconds(best);
  };
  const double small = best_seconds(0, 4);
  const double large = best_seconds(kLarge, 2);
  if (!answers) return std::nullopt;
  return LinkSpeed{small / 2, kLarge / std::max(large - small, 1e-6)};
}

}  // namespace baton
