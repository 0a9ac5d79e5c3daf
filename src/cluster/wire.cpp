#include "cluster/wire.h"

#include <absl/log/globals.h>

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "base/machine.h"
#include "model/llama_runtime.h"

namespace baton {
namespace {

/// Raise it with any change to worker.proto, or to what a stage does with a step.
constexpr std::uint32_t kProtocol = 4;

static_assert(std::endian::native == std::endian::little, "hidden states are sent as they are");

void encode_mark(const std::optional<NodeMark>& mark, wire::NodeMark& message) {
  if (!mark) return;
  message.set_anchor(mark->anchor);
  message.set_op(mark->op);
  message.set_name(mark->name);
  message.set_ordinal(mark->ordinal);
}

NodeMark decode_mark(const wire::NodeMark& message) {
  check_range("a cut's operation", message.op(), 0, GGML_OP_COUNT - 1);
  return {std::string(message.anchor()), static_cast<ggml_op>(message.op()),
          std::string(message.name()), message.ordinal()};
}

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

void encode(const Capacity& capacity, wire::Welcome& message) {
  message.set_device(capacity.description);
  message.set_ram_bytes(capacity.ram_bytes);
  message.set_gpu_bytes(capacity.gpu_bytes);
  message.set_gpu_shares_ram(capacity.gpu_shares_ram);
  message.set_pool(capacity.pool);
  message.set_gpu_pool(capacity.gpu_pool);
  message.set_gpu_layers(capacity.gpu_layers);
  message.set_cpu_expert_layers(capacity.cpu_expert_layers);
}

Capacity decode(const wire::Welcome& message) {
  return {std::string(message.device()), message.ram_bytes(),
          message.gpu_bytes(),           message.gpu_shares_ram(),
          std::string(message.pool()),   std::string(message.gpu_pool()),
          message.gpu_layers(),          message.cpu_expert_layers()};
}

void encode(const LoadOrder& order, wire::Load& message) {
  message.set_first_layer(order.layers.begin);
  message.set_end_layer(order.layers.end);
  message.set_header(order.manifest.header);
  message.set_slice_bytes(order.manifest.size);
  for (const Piece& piece : order.manifest.pieces) {
    wire::Piece& out = *message.add_pieces();
    out.set_offset(piece.offset);
    out.set_bytes(piece.bytes);
    out.set_sha256(piece.digest);
  }
  encode_mark(order.seams.entry, *message.mutable_entry());
  encode_mark(order.seams.exit, *message.mutable_exit());
  for (const Rescale& rescale : order.seams.rescales) {
    wire::Rescale& out = *message.add_rescales();
    out.set_from(rescale.from);
    out.set_to(rescale.to);
  }
  message.set_context_tokens(order.limits.context_tokens);
  message.set_sequences(order.limits.sequences);
  message.set_step_rows(order.limits.step_rows);
  message.set_cache_type_k(order.limits.cache_type_k);
  message.set_cache_type_v(order.limits.cache_type_v);
  message.set_gpu_layers(order.offload.gpu_layers);
  message.set_cpu_expert_layers(order.offload.cpu_expert_layers);
  message.set_link_delay_ns(order.link.delay.count());
  message.set_link_bytes_per_second(order.link.bytes_per_second);
}

LoadOrder decode(const wire::Load& message) {
  LoadOrder order{
      {message.first_layer(), message.end_layer()},
      {std::string(message.header()), message.slice_bytes()},
      {decode_mark(message.entry()), decode_mark(message.exit())},
      {message.context_tokens(), message.sequences(), message.step_rows(), message.cache_type_k(),
       message.cache_type_v()},
      {message.gpu_layers(), message.cpu_expert_layers()},
      {std::chrono::nanoseconds(message.link_delay_ns()), message.link_bytes_per_second()}};
  for (const wire::Piece& piece : message.pieces())
    order.manifest.pieces.push_back({piece.offset(), piece.bytes(), std::string(piece.sha256())});
  for (const wire::Rescale& rescale : message.rescales())
    order.seams.rescales.push_back({rescale.from(), rescale.to()});
  order.manifest.check();
  return order;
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

std::optional<LinkSpeed> time_link(const std::shared_ptr<grpc::Channel>& channel) {
  constexpr std::size_t kLarge = 512 << 10;
  const auto stub = wire::Worker::NewStub(channel);
  bool answers = true;
  // The first of each size pays for setting up.
  const auto best_seconds = [&](std::size_t bytes, int count) {
    wire::Ballast ballast;
    ballast.mutable_bytes()->resize(bytes);
    Clock::duration best = Clock::duration::max();
    for (wire::Ready ready; answers && count > 0; --count) {
      grpc::ClientContext context;
      context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
      const Clock::time_point start = Clock::now();
      answers = stub->Echo(&context, ballast, &ready).ok();
      best = std::min(best, Clock::now() - start);
    }
    return std::chrono::duration<double>(best).count();
  };
  const double small = best_seconds(0, 4);
  const double large = best_seconds(kLarge, 2);
  if (!answers) return std::nullopt;
  return LinkSpeed{small / 2, kLarge / std::max(large - small, 1e-6)};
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
