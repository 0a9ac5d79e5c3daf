#include "head/worker_session.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/channel.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"
#include "rpc/transport.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// A worker may wait some seconds for its last head to go, and then has to free that one's slice.
constexpr auto kPatienceWithGreeting = 20s;
constexpr std::string_view kSilentWorker = "it does not answer";

/// OpenSSL and BoringSSL spell the same reasons in two ways.
bool mentions(const grpc::Status& status, std::string_view words) {
  std::string text = lower_case(status.error_message());
  std::ranges::replace(text, '_', ' ');
  return text.find(words) != std::string::npos;
}

std::string quote_worker(std::string_view text) { return printable(text.substr(0, 500)); }

Disconnect explain_ending(const grpc::Status& status) {
  using enum Disconnect::Kind;
  switch (status.error_code()) {
    case grpc::StatusCode::OK:
      return {kUnreachable, "it has left"};
    case grpc::StatusCode::ABORTED:
      return {kUnreachable, quote_worker(status.error_message())};
    case grpc::StatusCode::UNIMPLEMENTED:
      return {kRefused, "what listens there is not a Baton worker"};
    case grpc::StatusCode::FAILED_PRECONDITION:
      return {kRefused, quote_worker(status.error_message())};
    case grpc::StatusCode::ALREADY_EXISTS:
      return {kDuplicate, quote_worker(status.error_message())};
    default:
      break;
  }
  log::write(log::Level::kDebug, status.error_message());
  if (mentions(status, "certificate verify failed"))
    return {kRefused, "it has another cluster key; copy one key's file to every machine"};
  if (mentions(status, "wrong version number"))
    return {kRefused, "it has no cluster key, but the head has; give it the same --cluster-key"};
  if (was_silence(status)) return {kSilent, std::string(kSilentWorker)};
  return {kUnreachable, "it has stopped, or cannot be reached"};
}

/// A worker with a key hangs up on a plain connection without a word, but shows its certificate.
bool asks_for_key(const Address& address, const std::stop_token& stop) {
  static const Dialer stranger{ClusterKey::generate()};
  const auto channel = open_channel(address, stranger);
  if (try_to_connect(*channel, 2s, stop) != Reach::kRefused) return false;
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + 1s);
  wire::Ready ready;
  return mentions(wire::Worker::NewStub(channel)->Echo(&context, {}, &ready),
                  "certificate verify failed");
}

double sane_speed(double speed) { return std::isnan(speed) ? 1 : std::clamp(speed, 1.0, 1e18); }

}  // namespace

class WorkerSession::Impl {
 public:
  Impl(Address where, Dialer how, EventCount& changes)
      : address(std::move(where)),
        dialer(std::move(how)),
        changes(changes),
        channel(open_channel(address, dialer)),
        stub(wire::Worker::NewStub(channel)) {}

  /// The first ending stands.
  void end(Disconnect why) {
    {
      const std::scoped_lock lock(mutex);
      if (!ending) ending = std::move(why);
    }
    call.cancel();
    answers.close();
    changes.notify();
  }

  void read_reports() {
    for (wire::Report report; call.read(report);) {
      if (report.has_failure()) {
        end({Disconnect::Kind::kFailed, quote_worker(report.failure().message())});
      } else if (report.has_leaving() || report.has_link_break()) {
        const std::scoped_lock lock(mutex);
        if (report.has_leaving()) is_leaving = true;
        if (report.has_link_break()) link_break = report.link_break().was_silent();
        changes.notify();
      } else if (++unread > 2) {
        end({Disconnect::Kind::kFailed, "it answers what it was not asked"});
      } else {
        if (const std::scoped_lock lock(mutex); report.has_linked()) link_break.reset();
        answers.push(std::exchange(report, {}));
      }
    }
    end(explain_ending(call.finish()));
  }

  void keep_timing(const std::stop_token& stop) {
    for (; !stop.stop_requested(); sleep_for(3s, stop)) {
      const std::optional<Clock::duration> time = time_echo(channel, 0, stop);
      const std::scoped_lock lock(mutex);
      if (ending) return;
      round_trip = time;
    }
  }

  wire::Report await_answer() {
    std::optional<wire::Report> report = answers.pop();
    if (!report) throw_ending();
    --unread;
    return std::move(*report);
  }

  [[noreturn]] void throw_ending() const {
    const std::scoped_lock lock(mutex);
    const Disconnect why = ending.value_or(Disconnect{});
    throw WorkerLost(fmt::format("cannot use the worker {}: {}", address.to_string(), why.reason),
                     why.kind);
  }

  const Address address;
  const Dialer dialer;
  EventCount& changes;
  const std::shared_ptr<grpc::Channel> channel;
  const std::unique_ptr<wire::Worker::Stub> stub;
  TwoWayCall<wire::Order, wire::Report> call;
  Greeting greeting;
  Channel<wire::Report> answers;
  std::atomic<int> unread = 0;

  mutable std::mutex mutex;
  std::optional<Disconnect> ending;
  bool is_leaving = false;
  std::optional<bool> link_break;
  std::optional<Clock::duration> round_trip;

  std::jthread reader;
  std::jthread timer;
};

WorkerSession::WorkerSession(const Address& address, const Dialer& dialer, EventCount& changes)
    : impl_(std::make_unique<Impl>(address, dialer, changes)) {}

WorkerSession::~WorkerSession() { impl_->call.cancel(); }

bool WorkerSession::greet(std::uint64_t head, const std::string& route,
                          const std::stop_token& stop) {
  Impl& self = *impl_;
  const Disconnect silence{Disconnect::Kind::kSilent, std::string(kSilentWorker)};
  const Reach reach = try_to_connect(*self.channel, std::max(self.dialer.silence, 2000ms), stop);
  if (reach == Reach::kNoAnswer) {
    self.end(silence);
    return false;
  }
  wire::Order order;
  *order.mutable_hello()->mutable_version() = this_version();
  order.mutable_hello()->set_head(head);
  order.mutable_hello()->set_route(route);
  self.call.start(self.stub->Session(self.call.context()));
  const std::stop_callback on_stop(stop, [this] { hang_up(); });
  self.call.write(order);
  if (reach == Reach::kRefused) {
    for (wire::Report report; self.call.read(report);) self.call.cancel();
    const grpc::Status status = self.call.finish();
    const bool lacks_key =
        !self.dialer.key && !mentions(status, "refused") && asks_for_key(self.address, stop);
    self.end(lacks_key
                 ? Disconnect{Disconnect::Kind::kRefused,
                              "it has a cluster key; give the head the same with --cluster-key"}
                 : explain_ending(status));
    return false;
  }

  self.reader = std::jthread([&self] { self.read_reports(); });
  self.timer = std::jthread([&self](const std::stop_token& stopped) { self.keep_timing(stopped); });
  const std::deque<wire::Report> first = self.answers.pop_all(Clock::now() + kPatienceWithGreeting);
  if (first.empty()) {
    self.end(silence);
    return false;
  }
  --self.unread;
  const wire::Welcome& welcome = first.front().welcome();
  if (const std::string ours = describe(this_version());
      welcome.version().protocol() != this_version().protocol()) {
    self.end({Disconnect::Kind::kRefused,
              fmt::format("it has {}, but the head has {}; run one release everywhere",
                          quote_worker(describe(welcome.version())), ours)});
    return false;
  }
  self.greeting = {welcome.instance(), quote_worker(welcome.host_name()), welcome.ticket(),
                   decode(welcome)};
  return true;
}

const Address& WorkerSession::address() const { return impl_->address; }

const WorkerSession::Greeting& WorkerSession::greeting() const { return impl_->greeting; }

std::optional<Disconnect> WorkerSession::ending() const {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->ending;
}

bool WorkerSession::is_leaving() const {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->is_leaving;
}

std::optional<bool> WorkerSession::link_break() const {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->link_break;
}

void WorkerSession::hang_up(Disconnect ending) { impl_->end(std::move(ending)); }

void WorkerSession::unload() {
  wire::Order order;
  order.mutable_unload();
  impl_->call.write(order);
}

void WorkerSession::release() {
  {
    const std::scoped_lock lock(impl_->mutex);
    impl_->is_leaving = true;
  }
  wire::Order order;
  order.mutable_release();
  impl_->call.write(order);
}

std::optional<Clock::duration> WorkerSession::round_trip() const {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->round_trip;
}

std::optional<LinkSpeed> WorkerSession::measure_link() { return time_link(impl_->channel); }

std::optional<LinkSpeed> WorkerSession::measure(Capacity& capacity, bool afresh,
                                                const std::optional<Address>& next) {
  wire::Order order;
  order.mutable_measure()->set_afresh(afresh);
  order.mutable_measure()->set_next_address(next ? next->to_string() : "");
  impl_->call.write(order);
  const wire::Measured answer = impl_->await_answer().measured();
  capacity.cpu = {sane_speed(answer.cpu_bytes_per_second()),
                  sane_speed(answer.cpu_products_per_second())};
  capacity.gpu = {sane_speed(answer.gpu_bytes_per_second()),
                  sane_speed(answer.gpu_products_per_second())};
  if (!(answer.link_seconds() >= 0) || answer.link_bytes_per_second() == 0) return std::nullopt;
  return LinkSpeed{answer.link_seconds(), sane_speed(answer.link_bytes_per_second())};
}

void WorkerSession::load(const LoadOrder& order, std::uint64_t ticket, const ByteSource& slice,
                         const std::function<void(std::uint64_t, std::uint64_t)>& on_transfer) {
  const std::vector<Piece>& pieces = order.manifest.pieces;
  wire::Order message;
  encode(order, *message.mutable_load());
  message.mutable_load()->set_ticket(ticket);
  impl_->call.write(message);
  for (wire::Report report; (report = impl_->await_answer()).has_fetch();) {
    std::uint64_t wanted = 0;
    for (const std::uint32_t number : report.fetch().pieces()) {
      if (number >= pieces.size()) {
        hang_up({Disconnect::Kind::kFailed, "it asks for a piece that does not exist"});
        impl_->throw_ending();
      }
      wanted += pieces[number].bytes;
    }
    for (const std::uint32_t number : report.fetch().pieces()) {
      std::string& bytes = *message.mutable_piece();
      bytes.resize(pieces[number].bytes);
      slice.read(pieces[number].offset, bytes);
      if (!impl_->call.write(message)) break;
      on_transfer(std::exchange(wanted, 0), bytes.size());
    }
  }
}

bool WorkerSession::link(const std::optional<Address>& next, std::uint64_t next_ticket) {
  wire::Order order;
  order.mutable_link()->set_next_address(next ? next->to_string() : "");
  order.mutable_link()->set_next_ticket(next_ticket);
  order.mutable_link()->set_silence_ms(static_cast<std::uint32_t>(impl_->dialer.silence.count()));
  impl_->call.write(order);
  return impl_->await_answer().linked().forwards() && next;
}

}  // namespace baton
