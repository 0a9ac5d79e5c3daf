#include "baton/worker.h"

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/health_check_service_interface.h>

#include <map>
#include <mutex>

#include "base/event_count.h"
#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/text.h"
#include "rpc/grpc_link.h"
#include "rpc/stock.h"
#include "stage/device.h"
#include "worker/head_line.h"
#include "worker/lease.h"
#include "worker/listen_check.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// A head whose connection broke is back by then. Another may take the worker afterwards, since it
/// is most likely the same head, started again.
constexpr auto kLeaseHeldAgainstOthers = 1500ms;
/// How long a second head waits for the first to go.
constexpr auto kWaitForLease = 3s;
constexpr std::size_t kMostModels = 32;

/// With gRPC's health service. Fills in the real port.
std::unique_ptr<grpc::Server> start_server(grpc::ServerBuilder& builder, Address& address,
                                           const std::optional<ClusterKey>& key) {
  static std::once_flag once;
  std::call_once(once, grpc::EnableDefaultHealthCheckService, true);
  const std::string wanted = address.to_string();
  builder.AddListeningPort(wanted, server_credentials(key), &address.port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 8);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) fail(ErrorKind::kUnavailable, "cannot listen on {}", wanted);
  return server;
}

/// Other workers may forward to it there. Beside a head on loopback, none is elsewhere.
Address address_beside(const Address& head) {
  return {head.is_numeric() && head.is_loopback() ? "127.0.0.1" : "0.0.0.0",
          Address::parse(WorkerOptions().listen).port};
}

}  // namespace

class Worker::Impl final : public wire::Worker::Service {
 public:
  explicit Impl(WorkerOptions options) : options_(std::move(options)) {
    check_range("the grace period in milliseconds", options_.grace.count(), 100, 86'400'000);
    check_range("the port for groups", options_.group_port, 0, 65535);
    const Capacity device = find_capacity(options_.compute);
    const std::optional<Enrollment> enrollment = enroll();
    key_ = enrollment ? enrollment->key : ClusterKey::read_if_given(options_.cluster_key);
    const bool takes_any_port = enrollment && options_.listen.empty();
    Address address = enrollment && takes_any_port ? address_beside(enrollment->head)
                                                   : Address::parse(options_.listen);
    const bool is_exposed = check_exposure(address, key_.has_value(), options_.insecure);
    options_.cache_dir = cache_dir_or_default(options_.cache_dir);
    options_.listen = address.to_string();

    quiet_grpc();
    if (!options_.health_listen.empty()) listen_for_probes();
    try {
      listen(address);
    } catch (const Error&) {
      if (!takes_any_port) throw;
      address.port = 0;
      listen(address);
    }
    reaper_ = std::jthread([this](const std::stop_token& stop) { reap(stop); });
    if (is_exposed) log::warning("this worker is insecure: anyone who reaches it can use it");
    log::info("worker listening on {}, with {}{}", address_, device.description,
              key_ ? ", for those who have the cluster key" : "");
    if (enrollment) attend(*enrollment, address.port);
  }

  ~Impl() override {
    line_.reset();
    for (const std::scoped_lock lock(mutex_); const auto& [model, tenancy] : tenancies_) {
      if (tenancy.call) tenancy.call->cancel();
    }
    for (grpc::Server* server : {server_.get(), dialled_server_.get(), probe_server_.get()}) {
      if (server != nullptr) server->Shutdown(std::chrono::system_clock::now());
    }
  }

  const std::string& address() const { return address_; }
  const std::string& health_address() const { return health_address_; }

  WorkerState state() {
    const std::scoped_lock lock(mutex_);
    if (is_draining_) return WorkerState::kDraining;
    if (tenancies_.empty()) return WorkerState::kFree;
    return any([](const Tenancy& one) { return one.lease->runner() != nullptr; })
               ? WorkerState::kServing
               : WorkerState::kClaimed;
  }

  bool drain(std::chrono::milliseconds patience) {
    const Clock::time_point deadline = Clock::now() + patience;
    for (grpc::Server* server : {server_.get(), probe_server_.get()}) {
      if (server != nullptr) server->GetHealthCheckService()->SetServingStatus(false);
    }
    std::unique_lock lock(mutex_);
    is_draining_ = true;
    const std::map<std::uint64_t, Tenancy> tenancies = tenancies_;
    lock.unlock();
    for (const auto& [model, tenancy] : tenancies) tenancy.lease->announce_leaving();
    const auto is_needed = [&] {
      const std::scoped_lock again(mutex_);
      return any([](const Tenancy& one) { return one.is_held() && one.lease->runner(); });
    };
    while (is_needed() && Clock::now() < deadline) sleep_for(20ms);
    return !is_needed();
  }

  grpc::Status Session(grpc::ServerContext* context, Call::Stream* stream) override {
    wire::Order order;
    if (!stream->Read(&order) || !order.has_hello())
      return {grpc::StatusCode::INVALID_ARGUMENT, "a session must start with a greeting"};
    const std::string theirs = printable(describe(order.hello().version()).substr(0, 200));
    if (const std::string ours = describe(this_version());
        order.hello().version().protocol() != this_version().protocol()) {
      return {
          grpc::StatusCode::FAILED_PRECONDITION,
          fmt::format("it has {}, but the head has {}; run one release everywhere", ours, theirs)};
    }
    const auto call = std::make_shared<Call>(*context, *stream);
    std::shared_ptr<Lease> lease;
    if (grpc::Status refusal = admit(order.hello(), context->peer(), call, lease); !refusal.ok())
      return refusal;

    wire::Welcome welcome;
    *welcome.mutable_version() = this_version();
    welcome.set_instance(instance_);
    welcome.set_host_name(host_name());
    const bool may_return = lease->serve(call, std::move(welcome));
    call->close();

    std::unique_lock lock(mutex_);
    if (const auto own = tenancies_.find(order.hello().model());
        own != tenancies_.end() && own->second.call == call) {
      own->second.call.reset();
      own->second.left = Clock::now();
      if (!may_return) end_lease(lock, own->first, "the head has gone");
      changed_.notify();
    }
    if (!may_return) return grpc::Status::OK;
    return {grpc::StatusCode::CANCELLED, "the session broke off, or an order could not be read"};
  }

  grpc::Status Feed(grpc::ServerContext* context, ServedLink::Stream* stream) override {
    ServedLink link(*context, *stream);
    const std::shared_ptr<StageRunner> runner = find(link.read_opening().ticket());
    if (!runner) return unknown_ticket();
    link.confirm(runner->expected());
    runner->receive_from(link);
    return grpc::Status::OK;
  }

  grpc::Status Pull(grpc::ServerContext* context, ServedLink::Stream* stream) override {
    ServedLink link(*context, *stream);
    const wire::Place place = link.read_opening();
    const std::shared_ptr<StageRunner> runner = find(place.ticket());
    if (!runner) return unknown_ticket();
    link.confirm(place.step());
    runner->send_to(link, place.step());
    return grpc::Status::OK;
  }

  grpc::Status Collect(grpc::ServerContext* context, ServedLink::Stream* stream) override {
    ServedLink link(*context, *stream);
    const std::shared_ptr<StageRunner> runner = find(link.read_opening().ticket());
    if (!runner) return unknown_ticket();
    const std::shared_ptr<SavedQueue> saved = runner->collect();
    link.confirm(0);
    saved->send_to(link);
    return grpc::Status::OK;
  }

  grpc::Status TakeStock(grpc::ServerContext* /*context*/, const wire::StockOrder* order,
                         wire::Stock* stock) override {
    const std::vector<std::string> digests(order->sha256().begin(), order->sha256().end());
    stock->set_bytes(take_stock(options_.cache_dir, digests, order->removes()));
    return grpc::Status::OK;
  }

  grpc::Status Echo(grpc::ServerContext* /*context*/, const wire::Payload* payload,
                    wire::Payload* reply) override {
    return echo(*payload, *reply);
  }

  grpc::Status Inspect(grpc::ServerContext* /*context*/, const wire::InspectOrder* order,
                       wire::Inspection* inspection) override try {
    *inspection->mutable_version() = this_version();
    encode(find_capacity(options_.compute), *inspection->mutable_offer());
    if (order->peer_address().empty()) return grpc::Status::OK;
    const auto channel = open_channel(Address::parse(order->peer_address()), {key_});
    if (const std::optional<LinkTimes> link = time_both_ways(channel)) {
      inspection->set_link_seconds(link->seconds);
      inspection->set_sent_bytes_per_second(link->sent_bytes_per_second);
      inspection->set_received_bytes_per_second(link->received_bytes_per_second);
    }
    return grpc::Status::OK;
  } catch (const Error& error) {
    return {grpc::StatusCode::FAILED_PRECONDITION, valid_utf8(error.what())};
  }

 private:
  /// The head's hold on this worker for one of its models.
  struct Tenancy {
    std::shared_ptr<Lease> lease;
    std::string route;
    /// Null since `left`, if the head is away.
    std::shared_ptr<Call> call;
    Clock::time_point left;

    bool is_held() const { return call || Clock::now() < left + kLeaseHeldAgainstOthers; }
  };

  bool any(const std::function<bool(const Tenancy&)>& holds) const {
    return std::ranges::any_of(tenancies_, [&](const auto& item) { return holds(item.second); });
  }

  static grpc::Status unknown_ticket() {
    return {grpc::StatusCode::NOT_FOUND, "this worker is not that stage of that ring"};
  }

  /// Nothing for a worker that only listens.
  std::optional<Enrollment> enroll() {
    if (options_.join_token.empty() && !options_.rejoins) return std::nullopt;
    if (!enrollment_lock_.emplace(File::append_to(Enrollment::lock_path(options_.cache_dir)))
             .try_lock()) {
      fail(ErrorKind::kUnavailable,
           "a worker that has joined is running with this --cache-dir; a second needs its own");
    }
    return options_.join_token.empty()
               ? Enrollment::require(options_.cache_dir)
               : Enrollment::obtain(options_.cache_dir, options_.join_token);
  }

  void attend(const Enrollment& enrollment, int port) {
    // A server of its own, since gRPC aborts if one with such a listener cannot get its port.
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    limit_server(builder, options_.grace, Step::kMaxBytes);
    builder.experimental().AddPassiveListener(server_credentials(key_), dialled_);
    dialled_server_ = builder.BuildAndStart();
    const auto on_connection = [this](Socket socket) {
      accept_connection(*dialled_, std::move(socket));
    };
    const auto on_removed = [this] {
      Enrollment::forget(options_.cache_dir);
      log::warning("the head has removed this machine, which needs a new token to come back");
      if (options_.on_removed) options_.on_removed();
    };
    line_.emplace(enrollment, instance_, port, HeadLine::Listener{on_connection, on_removed});
  }

  void listen(Address& address) {
    address.check_free("choose another port with --listen");
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    limit_server(builder, options_.grace, Step::kMaxBytes);
    server_ = start_server(builder, address, key_);
    address_ = address.to_string();
  }

  void listen_for_probes() {
    Address address = Address::parse(options_.health_listen);
    address.check_free("choose another port with --health-listen");
    grpc::ServerBuilder builder;
    builder.RegisterCallbackGenericService(&no_service_);
    builder.SetMaxReceiveMessageSize(1024);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 60'000);
    probe_server_ = start_server(builder, address, std::nullopt);
    health_address_ = address.to_string();
    log::info("health checks are answered on {}", health_address_);
  }

  /// Gives `call` the lease of its head, in place of any earlier call.
  grpc::Status admit(const wire::Hello& hello, const std::string& peer,
                     const std::shared_ptr<Call>& call, std::shared_ptr<Lease>& lease) {
    const Clock::time_point deadline = Clock::now() + kWaitForLease;
    std::unique_lock lock(mutex_);
    while (being_freed_ > 0 || (!tenancies_.empty() && head_ != hello.head())) {
      const bool is_anothers = !tenancies_.empty() && head_ != hello.head();
      if (is_anothers && !any(&Tenancy::is_held)) {
        end_lease(lock, tenancies_.begin()->first, "another head has come");
      } else if (is_anothers && Clock::now() > deadline &&
                 any([](const Tenancy& one) { return one.call != nullptr; })) {
        return {grpc::StatusCode::PERMISSION_DENIED,
                fmt::format("it is in use by another head, at {}; stop that one first", peer_)};
      } else {
        lock.unlock();
        sleep_for(20ms);
        lock.lock();
      }
    }
    const bool is_new = !tenancies_.contains(hello.model());
    if (is_draining_ && is_new) return {grpc::StatusCode::ABORTED, "it is shutting down"};
    if (is_new && tenancies_.size() == kMostModels) {
      return {grpc::StatusCode::FAILED_PRECONDITION,
              "it serves too many models; lower --models-max"};
    }
    // What is free now is the budget for all that this head will load.
    if (tenancies_.empty()) capacity_ = find_capacity(options_.compute);
    Tenancy& tenancy = tenancies_[hello.model()];
    const std::string route = printable(std::string_view(hello.route()).substr(0, 400));
    if (tenancy.call && tenancy.route != route) {
      return {grpc::StatusCode::ALREADY_EXISTS,
              fmt::format("it is listed twice, since it is also {}", tenancy.route)};
    }
    if (tenancy.call) tenancy.call->cancel();
    lease = is_new ? std::make_shared<Lease>(options_, key_, capacity_) : tenancy.lease;
    tenancy = {lease, route, call};
    head_ = hello.head();
    peer_ = peer.substr(peer.find(':') + 1);
    return grpc::Status::OK;
  }

  /// Lets go of the lock meanwhile.
  void end_lease(std::unique_lock<std::mutex>& lock, std::uint64_t model, std::string_view why) {
    const std::shared_ptr<Lease> lease = tenancies_.extract(model).mapped().lease;
    const bool is_last = tenancies_.empty();
    ++being_freed_;
    lock.unlock();
    lease->end();
    if (is_last) log::info("{}, so this worker is free again", why);
    lock.lock();
    --being_freed_;
  }

  void reap(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const std::uint64_t count = changed_.count();
      std::unique_lock lock(mutex_);
      std::pair<Clock::time_point, std::uint64_t> first(Clock::now() + 1h, 0);
      for (const auto& [model, tenancy] : tenancies_) {
        if (!tenancy.call) first = std::min(first, {tenancy.left + options_.grace, model});
      }
      if (Clock::now() >= first.first) end_lease(lock, first.second, "the head has not come back");
      lock.unlock();
      changed_.wait(count, stop, first.first);
    }
  }

  std::shared_ptr<StageRunner> find(std::uint64_t ticket) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [model, tenancy] : tenancies_) {
      std::shared_ptr<StageRunner> runner = tenancy.lease->runner();
      if (runner && runner->ticket() == ticket) return runner;
    }
    return nullptr;
  }

  WorkerOptions options_;
  std::optional<File> enrollment_lock_;
  std::optional<ClusterKey> key_;
  const std::uint64_t instance_ = draw_number();
  std::string address_;
  std::string health_address_;

  std::mutex mutex_;
  EventCount changed_;
  /// By the head's number for the model.
  std::map<std::uint64_t, Tenancy> tenancies_;
  /// The leases that have ended, and whose memory is not free yet.
  int being_freed_ = 0;
  bool is_draining_ = false;
  // Of the tenancies' head.
  std::uint64_t head_ = 0;
  std::string peer_;
  Capacity capacity_;

  /// gRPC starts no server that has only the health service.
  grpc::CallbackGenericService no_service_;
  std::unique_ptr<grpc::Server> probe_server_;
  /// Takes the connections that this worker has made to its head.
  std::unique_ptr<grpc::experimental::PassiveListener> dialled_;
  std::unique_ptr<grpc::Server> dialled_server_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<HeadLine> line_;
  std::jthread reaper_;
};

Worker::Worker(const WorkerOptions& options) : impl_(std::make_unique<Impl>(options)) {}

Worker::~Worker() = default;

const std::string& Worker::address() const { return impl_->address(); }

const std::string& Worker::health_address() const { return impl_->health_address(); }

WorkerState Worker::state() const { return impl_->state(); }

bool Worker::drain(std::chrono::milliseconds patience) { return impl_->drain(patience); }

}  // namespace baton
