#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"
#include "baton/join.h"
#include "head/join_port.h"
#include "head/switchboard.h"
#include "rpc/transport.h"

namespace baton {
namespace {

/// A machine that has been silent for this long is no longer connected.
constexpr int kLineSilenceMs = 10'000;

std::string token_for(const Address& head, const ClusterKey& key, std::chrono::seconds lifetime) {
  using namespace std::chrono;
  check_range("a token's lifetime in seconds", lifetime.count(), 1, seconds(days(366)).count());
  check_range("the head's port", head.port, 1, 65535);
  return JoinToken::make(head.as_others_see_it(), key,
                         ceil<seconds>(system_clock::now()) + lifetime)
      .to_string();
}

ClusterKey key_for_joining(const std::filesystem::path& file) {
  ClusterKey::require_for_joining(file);
  return ClusterKey::read(file);
}

/// TLS has checked any certificate that the caller has shown.
bool has_key(const grpc::ServerContext& context) {
  return !context.auth_context()->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty();
}

grpc::Status keyless() { return {grpc::StatusCode::UNAUTHENTICATED, "the cluster key is needed"}; }

}  // namespace

std::string make_join_token(const std::string& head, const std::filesystem::path& cluster_key,
                            std::chrono::seconds lifetime) {
  return token_for(Address::parse(head), key_for_joining(cluster_key), lifetime);
}

class JoinServer::Impl final : public wire::Head::Service {
 public:
  explicit Impl(const JoinOptions& options) : address(Address::parse(options.listen)) {
    ClusterKey key = key_for_joining(options.cluster_key);
    address.check_free("stop the head that has it, or choose another with --cluster-listen");
    board = std::make_shared<Switchboard>(std::move(key), options.cache_dir);
    Socket socket = Socket::listen(address);

    grpc::ServerBuilder builder;
    builder.RegisterService(this).RegisterService(&echo_);
    limit_server(builder, std::chrono::milliseconds(kLineSilenceMs), kLargestEcho + 64);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 2);
    builder.experimental().AddPassiveListener(
        server_credentials(board->key(), Callers::kAlsoWithoutKey), listener_);
    server_ = builder.BuildAndStart();
    if (!server_) fail(ErrorKind::kUnavailable, "cannot listen on {}", address.to_string());
    const std::scoped_lock lock(port_mutex_);
    port_ = std::make_unique<JoinPort>(
        std::move(socket),
        [this](const Preamble& preamble, Socket taken) { take(preamble, std::move(taken)); });
  }

  ~Impl() override {
    std::unique_lock lock(port_mutex_);
    port_.reset();
    lock.unlock();
    server_->Shutdown(std::chrono::system_clock::now());
  }

  grpc::Status Enroll(grpc::ServerContext* /*context*/, const wire::Application* application,
                      wire::Enrollment* enrollment) override {
    if (application->version().protocol() != this_version().protocol()) {
      return {grpc::StatusCode::FAILED_PRECONDITION,
              "it runs another release of Baton; run one release everywhere"};
    }
    try {
      board->redeem(JoinToken::parse(application->token()), application->machine());
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnavailable)
        return {grpc::StatusCode::PERMISSION_DENIED, valid_utf8(error.what())};
      log::error("a machine cannot join: {}", error.what());
      return {grpc::StatusCode::FAILED_PRECONDITION, "it cannot write to its disk; see its log"};
    }
    enrollment->set_private_key(board->key().private_key);
    return grpc::Status::OK;
  }

  grpc::Status Attend(grpc::ServerContext* context, const wire::Presence* presence,
                      grpc::ServerWriter<wire::Summons>* stream) override {
    if (!has_key(*context)) return keyless();
    std::unique_lock lock(port_mutex_);
    const std::optional<Address> source =
        port_ ? port_->vouch(presence->connection()) : std::nullopt;
    lock.unlock();
    if (!source) return {grpc::StatusCode::UNAVAILABLE, "the call came too late"};
    try {
      check_range("the worker's port", presence->port(), 1, 65535);
      if (const auto line = board->open_line({presence->machine(), presence->instance(),
                                              presence->host_name(), *source, presence->port()})) {
        hold(*line, *context, *stream);
        board->close_line(line);
      }
    } catch (const Error& error) {
      return {grpc::StatusCode::FAILED_PRECONDITION, valid_utf8(error.what())};
    }
    if (board->is_removed(presence->machine())) {
      wire::Summons summons;
      summons.mutable_removed();
      stream->Write(summons);
    }
    return grpc::Status::OK;
  }

  Address address;
  std::shared_ptr<Switchboard> board;

 private:
  class EchoService final : public wire::Worker::Service {
    grpc::Status Echo(grpc::ServerContext* context, const wire::Payload* payload,
                      wire::Payload* reply) override {
      return has_key(*context) ? echo(*payload, *reply) : keyless();
    }
  };

  void take(const Preamble& preamble, Socket socket) {
    if (preamble.purpose == Preamble::Purpose::kCallBack)
      return board->take_call_back(preamble.number, std::move(socket));
    if (preamble.purpose == Preamble::Purpose::kEnroll) {
      std::string frame = board->key().certificate;
      frame.resize(kCertificateFrameBytes);
      if (!socket.send(frame)) return;
    }
    accept_connection(*listener_, std::move(socket));
  }

  static void hold(Switchboard::Line& line, const grpc::ServerContext& context,
                   grpc::ServerWriter<wire::Summons>& stream) {
    wire::Summons summons;
    summons.mutable_welcome();
    for (stream.Write(summons); !context.IsCancelled() && !line.wanted.closes_before({});) {
      for (const std::uint64_t number :
           line.wanted.pop_all(Clock::now() + std::chrono::milliseconds(100))) {
        summons.set_call_back(number);
        stream.Write(summons);
      }
    }
  }

  const std::shared_ptr<void> grpc_ = keep_grpc_running();
  EchoService echo_;
  std::unique_ptr<grpc::experimental::PassiveListener> listener_;
  std::unique_ptr<grpc::Server> server_;
  /// A call may begin as the port is made or closed.
  std::mutex port_mutex_;
  std::unique_ptr<JoinPort> port_;
};

JoinServer::JoinServer(const JoinOptions& options) : impl_(std::make_unique<Impl>(options)) {}

JoinServer::~JoinServer() = default;

std::string JoinServer::address() const { return impl_->address.as_others_see_it().to_string(); }

std::string JoinServer::invite(std::chrono::seconds lifetime) const {
  return token_for(impl_->address, impl_->board->key(), lifetime);
}

std::vector<JoinedMachine> JoinServer::machines() const {
  std::vector<JoinedMachine> all;
  for (const auto& [id, name, address] : impl_->board->machines())
    all.push_back({name, address.to_string(), impl_->board->is_connected(id)});
  return all;
}

void JoinServer::remove(const std::string& name) { impl_->board->remove(name); }

const std::shared_ptr<Switchboard>& JoinServer::switchboard() const { return impl_->board; }

}  // namespace baton
