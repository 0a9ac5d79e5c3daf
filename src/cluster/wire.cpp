#include "cluster/wire.h"

#include <absl/log/globals.h>

#include <bit>

#include "base/fail.h"
#include "base/machine.h"
#include "model/llama_runtime.h"

namespace baton {
namespace {

/// Raise it with any change to worker.proto, or to what a stage does with a step.
constexpr std::uint32_t kProtocol = 3;

static_assert(std::endian::native == std::endian::little, "hidden states are sent as they are");

}  // namespace

wire::Version this_version() {
  wire::Version version;
  version.set_protocol(kProtocol);
  version.set_llama_build(kLlamaBuild);
  return version;
}

std::string describe(const wire::Version& version) {
  return fmt::format("protocol {}, llama.cpp {}", version.protocol(), version.llama_build());
}

void encode(const Step& step, wire::Step& message) {
  for (const CacheOp& op : step.ops) {
    wire::CacheOp& out = *message.add_ops();
    out.set_kind(static_cast<wire::CacheOp::Kind>(op.kind));
    out.set_sequence(raw(op.sequence));
    out.set_source(raw(op.source));
    out.set_length(op.length);
  }
  for (const StageTime& time : step.times) {
    wire::StageTime& out = *message.add_times();
    out.set_waiting_ns(time.waiting.count());
    out.set_ops_ns(time.ops.count());
    out.set_rows_ns(time.rows.count());
  }
  for (const SequenceId sequence : step.not_dropped) message.add_not_dropped(raw(sequence));
  for (const Row& row : step.rows) {
    message.add_sequences(raw(row.sequence));
    message.add_positions(raw(row.position));
    message.add_sampled(row.sampled);
  }
  message.set_values(std::string_view(reinterpret_cast<const char*>(step.values.data()),
                                      step.values.size() * sizeof(float)));
}

Step decode(const wire::Step& message) {
  const int rows = message.sequences_size();
  if (message.positions_size() != rows || message.sampled_size() != rows ||
      message.values().size() % sizeof(float) != 0) {
    fail(ErrorKind::kInvalidArgument, "a step's rows are incomplete");
  }
  Step step;
  for (const wire::CacheOp& op : message.ops()) {
    if (!wire::CacheOp::Kind_IsValid(op.kind())) {
      fail(ErrorKind::kInvalidArgument, "a step has an unknown cache operation");
    }
    step.ops.push_back({static_cast<CacheOp::Kind>(op.kind()), SequenceId{op.sequence()},
                        SequenceId{op.source()}, op.length()});
  }
  for (const wire::StageTime& time : message.times()) {
    using std::chrono::nanoseconds;
    step.times.push_back(
        {nanoseconds(time.waiting_ns()), nanoseconds(time.ops_ns()), nanoseconds(time.rows_ns())});
  }
  for (const int sequence : message.not_dropped()) step.not_dropped.push_back(SequenceId{sequence});
  for (int i = 0; i < rows; ++i) {
    step.rows.push_back(
        {SequenceId{message.sequences(i)}, Position{message.positions(i)}, message.sampled(i)});
  }
  step.values.resize(message.values().size() / sizeof(float));
  message.values().copy(reinterpret_cast<char*>(step.values.data()), message.values().size());
  return step;
}

void quiet_grpc() {
  if (!environment_variable("GRPC_VERBOSITY"))
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
}

std::shared_ptr<grpc::Channel> open_channel(const Address& address,
                                            std::chrono::milliseconds silence) {
  quiet_grpc();
  const int silence_ms = static_cast<int>(std::min<std::int64_t>(silence.count(), 1 << 30));
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_DNS_ENABLE_SRV_QUERIES, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, std::clamp(silence_ms / 4, 100, 1000));
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, silence_ms);
  arguments.SetInt("grpc.http2.ping_timeout_ms", silence_ms);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  return grpc::CreateCustomChannel("dns:///" + address.to_string(),
                                   grpc::InsecureChannelCredentials(), arguments);
}

StepSender::StepSender(const std::shared_ptr<grpc::Channel>& channel)
    : stub_(wire::Worker::NewStub(channel)) {}

bool StepSender::open(std::uint64_t ring) {
  stream_ = stub_->Feed(&context_);
  wire::FeedMessage header;
  header.mutable_header()->set_value(ring);
  wire::Ready ready;
  return stream_->Write(header) && stream_->Read(&ready);
}

void StepSender::wait_until_broken() {
  for (wire::Ready ready; stream_->Read(&ready);) {
  }
}

bool StepSender::send(const Step& step) {
  wire::FeedMessage message;
  encode(step, *message.mutable_step());
  return stream_->Write(message);
}

}  // namespace baton
