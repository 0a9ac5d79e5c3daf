#include "cluster/worker.h"

#include <condition_variable>
#include <mutex>

#include "base/fail.h"
#include "base/log.h"
#include "base/machine.h"
#include "cluster/worker_session.h"
#include "stage/device.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// A head that answers no ping for this long has gone, and its slice is freed.
constexpr int kHeadSilenceMs = 60'000;

}  // namespace

class Worker::Impl final : public wire::Worker::Service {
 public:
  explicit Impl(WorkerOptions options) : options_(std::move(options)) {
    Address address = Address::parse(options_.listen);
    if (!address.is_loopback()) {
      fail(ErrorKind::kInvalidArgument,
           "a worker listens only on a loopback address such as 127.0.0.1, not on {}, because its "
           "links are not authenticated; reach it from another machine through an SSH tunnel",
           address.host);
    }
    address.check_free("choose another port with --listen");
    const Capacity device = find_capacity(options_.compute);
    options_.cache_dir = cache_dir_or_default(options_.cache_dir);

    quiet_grpc();
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address.to_string(), grpc::InsecureServerCredentials(), &address.port);
    builder.RegisterService(this);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kHeadSilenceMs / 4);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kHeadSilenceMs);
    server_ = builder.BuildAndStart();
    if (!server_) fail(ErrorKind::kUnavailable, "cannot listen on {}", options_.listen);
    address_ = address.to_string();
    log::info("worker listening on {}, with {}", address_, device.description);
  }

  ~Impl() override { server_->Shutdown(std::chrono::system_clock::now()); }

  const std::string& address() const { return address_; }

  grpc::Status Session(grpc::ServerContext* /*context*/, WorkerSession::Stream* stream) override {
    wire::Order order;
    if (!stream->Read(&order) || !order.has_hello()) {
      return {grpc::StatusCode::INVALID_ARGUMENT, "a session must start with a greeting"};
    }
    const std::string theirs = describe(order.hello().version());
    if (const std::string ours = describe(this_version()); theirs != ours) {
      return {
          grpc::StatusCode::FAILED_PRECONDITION,
          fmt::format("it has {}, but the head has {}; run one release everywhere", ours, theirs)};
    }
    const auto session =
        std::make_shared<WorkerSession>(options_, order.hello().ring().value(), *stream);
    {
      std::unique_lock lock(mutex_);
      // A head that was just restarted may arrive before its old session has been cleared away.
      if (!released_.wait_for(lock, 3s, [this] { return !session_; })) {
        return {grpc::StatusCode::FAILED_PRECONDITION,
                "it is in use by another head, or is listed twice"};
      }
      session_ = session;
    }
    session->serve();
    log::info("the head has gone; waiting for the next");
    const std::scoped_lock lock(mutex_);
    session_.reset();
    released_.notify_one();
    return grpc::Status::OK;
  }

  grpc::Status Feed(grpc::ServerContext* /*context*/,
                    grpc::ServerReaderWriter<wire::Ready, wire::FeedMessage>* stream) override {
    wire::FeedMessage message;
    const auto session = stream->Read(&message) ? find(message.header()) : nullptr;
    if (!session) return unknown_ring();
    bool open = stream->Write({});
    while (open) open = stream->Read(&message) && session->accept(message.step());
    return grpc::Status::OK;
  }

  grpc::Status Drain(grpc::ServerContext* /*context*/, const wire::RingId* ring,
                     grpc::ServerWriter<wire::Step>* stream) override {
    const auto session = find(*ring);
    if (!session) return unknown_ring();
    while (const std::optional<Step> step = session->take_result()) {
      wire::Step message;
      encode(*step, message);
      if (!stream->Write(message)) break;
    }
    return grpc::Status::OK;
  }

  grpc::Status Echo(grpc::ServerContext* /*context*/, const wire::Ballast* /*ballast*/,
                    wire::Ready* /*ready*/) override {
    return grpc::Status::OK;
  }

 private:
  static grpc::Status unknown_ring() {
    return {grpc::StatusCode::NOT_FOUND, "this worker is not part of that ring"};
  }

  std::shared_ptr<WorkerSession> find(const wire::RingId& ring) {
    const std::scoped_lock lock(mutex_);
    return session_ && session_->ring() == ring.value() ? session_ : nullptr;
  }

  WorkerOptions options_;
  std::string address_;
  std::mutex mutex_;
  std::condition_variable released_;
  std::shared_ptr<WorkerSession> session_;
  std::unique_ptr<grpc::Server> server_;
};

Worker::Worker(const WorkerOptions& options) : impl_(std::make_unique<Impl>(options)) {}

Worker::~Worker() = default;

const std::string& Worker::address() const { return impl_->address(); }

}  // namespace baton
