#include "cluster/remote_stage.h"

#include "base/fail.h"
#include "cluster/wire.h"

namespace baton {

class RemoteStage::Impl {
 public:
  Impl(Address where, std::uint64_t ring_id, std::chrono::milliseconds timeout)
      : address(std::move(where)),
        ring(ring_id),
        silence(timeout),
        channel(open_channel(address, silence)),
        stub(wire::Worker::NewStub(channel)),
        feed(channel) {}

  /// Waits for the next report. A session that has ended reads as a failure.
  wire::Report read_report() {
    wire::Report report;
    if (session->Read(&report)) return report;
    const grpc::Status status = session->Finish();
    std::string reason = status.error_message();
    if (status.error_code() == grpc::StatusCode::UNIMPLEMENTED) {
      reason = "what listens there is not a Baton worker";
    } else if (status.error_code() != grpc::StatusCode::FAILED_PRECONDITION) {
      reason = fmt::format("it has stopped or does not answer ({})", reason);
    }
    report.mutable_failure()->set_message(reason);
    return report;
  }

  wire::Report await_answer() {
    wire::Report report = read_report();
    if (report.has_failure()) refuse(report.failure().message());
    return report;
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    fail(ErrorKind::kUnavailable, "cannot use the worker {}: {}", address.to_string(), reason);
  }

  Address address;
  std::uint64_t ring;
  std::chrono::milliseconds silence;
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<wire::Worker::Stub> stub;
  grpc::ClientContext session_context;
  std::unique_ptr<grpc::ClientReaderWriter<wire::Order, wire::Report>> session;
  StepSender feed;
  grpc::ClientContext drain_context;
  std::unique_ptr<grpc::ClientReader<wire::Step>> drain;
};

RemoteStage::RemoteStage(const Address& address, std::uint64_t ring,
                         std::chrono::milliseconds silence)
    : impl_(std::make_unique<Impl>(address, ring, silence)) {}

RemoteStage::~RemoteStage() { cancel(); }

bool RemoteStage::wait_until_reachable(std::chrono::milliseconds patience) {
  return impl_->channel->WaitForConnected(std::chrono::system_clock::now() + patience);
}

Device RemoteStage::greet() {
  impl_->session = impl_->stub->Session(&impl_->session_context);
  wire::Order order;
  *order.mutable_hello()->mutable_version() = this_version();
  order.mutable_hello()->mutable_ring()->set_value(impl_->ring);
  impl_->session->Write(order);
  const wire::Welcome welcome = impl_->await_answer().welcome();
  if (describe(welcome.version()) != describe(this_version())) {
    impl_->refuse(fmt::format("it has {}, but the head has {}", describe(welcome.version()),
                              describe(this_version())));
  }
  return {std::string(welcome.device()), welcome.free_bytes()};
}

void RemoteStage::load(const ByteSource& slice, LayerRange layers, const StageLimits& limits,
                       LinkLimits link, const std::function<void(std::size_t)>& on_sent) {
  constexpr std::uint64_t kChunkBytes = 1 << 20;
  wire::Order order;
  wire::Load& load = *order.mutable_load();
  load.set_slice_bytes(slice.size());
  load.set_first_layer(layers.begin);
  load.set_end_layer(layers.end);
  load.set_context_tokens(limits.context_tokens);
  load.set_sequences(limits.sequences);
  load.set_step_rows(limits.step_rows);
  load.set_cache_type_k(limits.cache_type_k);
  load.set_cache_type_v(limits.cache_type_v);
  load.set_link_delay_ns(link.delay.count());
  load.set_link_bytes_per_second(link.bytes_per_second);
  bool open = impl_->session->Write(order);
  for (std::uint64_t at = 0; open && at < slice.size(); at += kChunkBytes) {
    std::string& chunk = *order.mutable_chunk();
    chunk.resize(std::min(kChunkBytes, slice.size() - at));
    slice.read(at, chunk);
    open = impl_->session->Write(order);
    if (open) on_sent(chunk.size());
  }
  impl_->await_answer();
}

void RemoteStage::link(const std::optional<Address>& next) {
  wire::Order order;
  order.mutable_link()->set_next_address(next ? next->to_string() : "");
  order.mutable_link()->set_silence_ms(static_cast<std::uint32_t>(impl_->silence.count()));
  impl_->session->Write(order);
  impl_->await_answer();
  if (next) return;
  wire::RingId ring;
  ring.set_value(impl_->ring);
  impl_->drain = impl_->stub->Drain(&impl_->drain_context, ring);
}

void RemoteStage::open_feed() {
  if (!impl_->feed.open(impl_->ring)) impl_->refuse("it does not take steps");
}

bool RemoteStage::send(const Step& step) { return impl_->feed.send(step); }

std::optional<Step> RemoteStage::receive() {
  wire::Step message;
  if (!impl_->drain->Read(&message)) return std::nullopt;
  return decode(message);
}

RemoteStage::Loss RemoteStage::wait_for_loss() {
  const wire::Failure failure = impl_->read_report().failure();
  return {std::string(failure.message()), failure.next_is_lost()};
}

void RemoteStage::cancel() {
  impl_->session_context.TryCancel();
  impl_->feed.cancel();
  impl_->drain_context.TryCancel();
}

}  // namespace baton
