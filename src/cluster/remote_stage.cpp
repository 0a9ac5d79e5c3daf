#include "cluster/remote_stage.h"

#include "base/fail.h"
#include "base/log.h"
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
      log::write(log::Level::kDebug, reason);
      reason = "it has stopped or does not answer; start it again, and then the server";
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

const Address& RemoteStage::address() const { return impl_->address; }

bool RemoteStage::wait_until_reachable(std::chrono::milliseconds patience) {
  return impl_->channel->WaitForConnected(std::chrono::system_clock::now() + patience);
}

Capacity RemoteStage::greet() {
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
  return decode(welcome);
}

LinkSpeed RemoteStage::measure_link() {
  const std::optional<LinkSpeed> link = time_link(impl_->channel);
  if (!link) impl_->refuse("its link is broken, or too slow to be timed");
  return *link;
}

std::optional<LinkSpeed> RemoteStage::measure(Capacity& capacity, bool afresh,
                                              const std::optional<Address>& next) {
  wire::Order order;
  order.mutable_measure()->set_afresh(afresh);
  order.mutable_measure()->set_next_address(next ? next->to_string() : "");
  impl_->session->Write(order);
  const wire::Measured answer = impl_->await_answer().measured();
  capacity.cpu = {answer.cpu_bytes_per_second(), answer.cpu_products_per_second()};
  capacity.gpu = {answer.gpu_bytes_per_second(), answer.gpu_products_per_second()};
  if (answer.link_bytes_per_second() == 0) return std::nullopt;
  return LinkSpeed{answer.link_seconds(), answer.link_bytes_per_second()};
}

void RemoteStage::load(const LoadOrder& order, const ByteSource& slice,
                       const std::function<void(std::uint64_t, std::uint64_t)>& on_transfer) {
  const std::vector<Piece>& pieces = order.manifest.pieces;
  wire::Order message;
  encode(order, *message.mutable_load());
  impl_->session->Write(message);
  for (wire::Report report; (report = impl_->await_answer()).has_fetch();) {
    std::uint64_t wanted = 0;
    for (const std::uint32_t number : report.fetch().pieces()) {
      if (number >= pieces.size()) impl_->refuse("it asks for a piece that does not exist");
      wanted += pieces[number].bytes;
    }
    for (const std::uint32_t number : report.fetch().pieces()) {
      std::string& bytes = *message.mutable_piece();
      bytes.resize(pieces[number].bytes);
      slice.read(pieces[number].offset, bytes);
      if (!impl_->session->Write(message)) break;
      on_transfer(std::exchange(wanted, 0), bytes.size());
    }
  }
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
