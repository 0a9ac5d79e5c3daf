#include "head/grpc_session.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/channel.h"
#include "base/fail.h"
#include "head/refusals.h"
#include "rpc/grpc_link.h"
#include "rpc/socket_exchange.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// A worker may wait some seconds for its last head to go, and then has to free that one's slice.
constexpr auto kPatienceWithGreeting = 20s;

double sane_speed(double speed) { return std::isnan(speed) ? 1 : std::clamp(speed, 1.0, 1e18); }

class GrpcSession final : public WorkerSession {
 public:
  GrpcSession(const Address& address, Dialer dialer, std::uint64_t model, EventCount& changes)
      : WorkerSession(address, changes), model_(model), dialer_(std::move(dialer)) {}
  ~GrpcSession() override { call_.cancel(); }

  bool greet(std::uint64_t head, const std::string& route, const std::stop_token& stop) override {
    const std::stop_callback on_stop(stop, [this] { hang_up(); });
    const std::optional<Disconnect> refusal = try_to_greet(head, route, stop);
    if (refusal) hang_up(*refusal);
    return !refusal;
  }

  void unload() override {
    wire::Order order;
    order.mutable_unload();
    call_.write(order);
  }

  void release() override {
    update([](State& now) { now.is_leaving = true; });
    wire::Order order;
    order.mutable_release();
    call_.write(order);
  }

  OpenedLink open_link(LinkRole role, std::uint64_t ticket, std::int64_t first_step,
                       const std::stop_token& stop) override {
    return open_grpc_link(address(), dialer_, role, ticket, first_step, patience(), stop);
  }

  std::optional<LinkSpeed> measure_link() override { return time_link(channel_); }

  std::optional<LinkSpeed> measure(Capacity& capacity, bool afresh,
                                   const std::optional<Address>& next) override {
    wire::Order order;
    order.mutable_measure()->set_afresh(afresh);
    order.mutable_measure()->set_next_address(next ? next->to_string() : "");
    call_.write(order);
    const wire::Measured answer = await_answer().measured();
    capacity.cpu = {sane_speed(answer.cpu_bytes_per_second()),
                    sane_speed(answer.cpu_products_per_second())};
    capacity.gpu = {sane_speed(answer.gpu_bytes_per_second()),
                    sane_speed(answer.gpu_products_per_second())};
    if (!(answer.link_seconds() >= 0) || answer.link_bytes_per_second() == 0) return std::nullopt;
    return LinkSpeed{answer.link_seconds(), sane_speed(answer.link_bytes_per_second())};
  }

  bool load(const LoadOrder& order, std::uint64_t ticket, const ByteSource& slice,
            const std::function<void(std::uint64_t, std::uint64_t)>& on_transfer) override {
    const std::vector<Piece>& pieces = order.manifest.pieces;
    wire::Order message;
    encode(order, *message.mutable_load());
    message.mutable_load()->set_ticket(ticket);
    call_.write(message);
    wire::Report report;
    while ((report = await_answer()).has_fetch()) {
      std::uint64_t wanted = 0;
      for (const std::uint32_t number : report.fetch().pieces()) {
        if (number >= pieces.size()) {
          hang_up({Disconnect::Kind::kFailed, "it asks for a piece that does not exist"});
          check_connected();
        }
        wanted += pieces[number].bytes;
      }
      for (const std::uint32_t number : report.fetch().pieces()) {
        std::string& bytes = *message.mutable_piece();
        bytes.resize(pieces[number].bytes);
        slice.read(pieces[number].offset, bytes);
        if (!call_.write(message)) break;
        on_transfer(std::exchange(wanted, 0), bytes.size());
      }
    }
    if (const wire::Lack& lack = report.loaded().lack(); report.loaded().has_lack())
      throw OutOfMemory(quote_worker(lack.message()), lack.on_gpu());
    return report.loaded().has_kept_cache();
  }

  bool forward(const std::optional<Address>& next, std::uint64_t next_ticket) override {
    wire::Order order;
    order.mutable_forward()->set_next_address(next ? next->to_string() : "");
    order.mutable_forward()->set_next_ticket(next_ticket);
    order.mutable_forward()->set_silence_ms(static_cast<std::uint32_t>(dialer_.silence.count()));
    call_.write(order);
    return await_answer().forwarding().forwards() && next;
  }

  std::optional<Address> open_for_group() override {
    wire::Order order;
    order.mutable_open();
    call_.write(order);
    const int port = await_answer().opened().port();
    return port > 0 ? std::optional(Address{address().host, port}) : std::nullopt;
  }

  bool meet(const Meeting& meeting) override {
    wire::Order order;
    encode(meeting, *order.mutable_meet());
    order.mutable_meet()->set_silence_ms(static_cast<std::uint32_t>(dialer_.silence.count()));
    call_.write(order);
    return await_answer().met().is_connected();
  }

  std::shared_ptr<Exchange> meet_here(const Meeting& meeting,
                                      const std::stop_token& stop) override {
    return meet_over_sockets(meeting, dialer_, {}, stop);
  }

 private:
  Clock::duration patience() const { return std::max(dialer_.silence, 2000ms); }

  void cancel() override {
    call_.cancel();
    answers_.close();
  }

  /// Returns why the worker cannot be used, if it cannot.
  std::optional<Disconnect> try_to_greet(std::uint64_t head, const std::string& route,
                                         const std::stop_token& stop) {
    channel_ = open_channel(address(), dialer_, stop);
    if (!channel_) return Disconnect{.reason = "it is not connected"};
    const Reach reach = try_to_connect(*channel_, patience(), stop);
    if (reach == Reach::kNoAnswer) return Disconnect::silence();
    wire::Order order;
    *order.mutable_hello()->mutable_version() = this_version();
    order.mutable_hello()->set_head(head);
    order.mutable_hello()->set_route(route);
    order.mutable_hello()->set_model(model_);
    stub_ = wire::Worker::NewStub(channel_);
    call_.start(stub_->Session(call_.context()));
    call_.write(order);
    if (reach == Reach::kRefused) {
      for (wire::Report report; call_.read(report);) call_.cancel();
      return explain_refusal(call_.finish(), address(), dialer_, stop);
    }

    reader_ = std::jthread([this] { read_reports(); });
    timer_ = std::jthread([this](const std::stop_token& stopped) { keep_timing(stopped); });
    const std::deque<wire::Report> first = answers_.pop_all(Clock::now() + kPatienceWithGreeting);
    if (first.empty()) return Disconnect::silence();
    --unread_;
    const wire::Welcome& welcome = first.front().welcome();
    if (std::optional<Disconnect> why = explain_version(welcome.version())) return why;
    try {
      greeting_ = {welcome.instance(), quote_worker(welcome.host_name()), welcome.ticket(),
                   decode(welcome.offer()),
                   welcome.version().llama_build() == this_version().llama_build()};
    } catch (const Error& error) {
      return Disconnect{Disconnect::Kind::kRefused, error.what()};
    }
    return std::nullopt;
  }

  void read_reports() {
    for (wire::Report report; call_.read(report);) {
      if (report.has_failure()) {
        hang_up({Disconnect::Kind::kFailed, quote_worker(report.failure().message())});
      } else if (report.has_leaving()) {
        update([](State& now) { now.is_leaving = true; });
      } else if (report.has_link_break()) {
        update([&](State& now) { now.link_break = report.link_break().was_silent(); });
      } else if (++unread_ > 2) {
        hang_up({Disconnect::Kind::kFailed, "it answers what it was not asked"});
      } else {
        if (report.has_forwarding() || report.has_opened())
          update([](State& now) { now.link_break.reset(); });
        answers_.push(std::exchange(report, {}));
      }
    }
    hang_up(explain_status(call_.finish()));
  }

  void keep_timing(const std::stop_token& stop) {
    for (; !stop.stop_requested() && !state().disconnect; sleep_for(3s, stop)) {
      const std::optional<Clock::duration> time = time_echo(channel_, 0, stop);
      update([&](State& now) { now.round_trip = time; });
    }
  }

  wire::Report await_answer() {
    std::optional<wire::Report> report = answers_.pop();
    // The answers end only with the session.
    if (!report) check_connected();
    --unread_;
    return std::move(report).value_or(wire::Report());
  }

  const std::uint64_t model_;
  const Dialer dialer_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<wire::Worker::Stub> stub_;
  TwoWayCall<wire::Order, wire::Report> call_;
  Channel<wire::Report> answers_;
  std::atomic<int> unread_ = 0;
  std::jthread reader_;
  std::jthread timer_;
};

}  // namespace

Dialer dialer_of(const EngineOptions& options) {
  return {ClusterKey::read_if_given(options.cluster_key), options.stage_timeout};
}

SessionFactory grpc_sessions(Dialer dialer, std::uint64_t model) {
  return [model, dialer = std::move(dialer), grpc = keep_grpc_running()](const Address& address,
                                                                         EventCount& changes) {
    return std::make_shared<GrpcSession>(address, dialer, model, changes);
  };
}

}  // namespace baton
