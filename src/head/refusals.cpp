#include "head/refusals.h"

#include "base/log.h"
#include "base/text.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// A worker with a key hangs up on a plain connection without a word, but shows its certificate.
bool asks_for_key(const Address& address, const std::stop_token& stop) {
  static const Dialer stranger{ClusterKey::generate()};
  const auto channel = open_channel(address, stranger);
  if (try_to_connect(*channel, 2s, stop) != Reach::kRefused) return false;
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + 1s);
  wire::Payload reply;
  return has_other_key(wire::Worker::NewStub(channel)->Echo(&context, {}, &reply));
}

}  // namespace

std::string quote_worker(std::string_view text) { return printable(text.substr(0, 500)); }

Disconnect explain_status(const grpc::Status& status) {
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
    case grpc::StatusCode::PERMISSION_DENIED:
      return {kInUse, quote_worker(status.error_message())};
    case grpc::StatusCode::ALREADY_EXISTS:
      return {kDuplicate, quote_worker(status.error_message())};
    default:
      break;
  }
  log::write(log::Level::kDebug, status.error_message());
  if (has_other_key(status))
    return {kRefused, "it has another cluster key; copy one key's file to every machine"};
  if (mentions(status, "wrong version number"))
    return {kRefused, "it has no cluster key, but the head has; give it the same --cluster-key"};
  if (was_silence(status)) return Disconnect::silence();
  return {kUnreachable, "it has stopped, or cannot be reached"};
}

Disconnect explain_refusal(const grpc::Status& status, const Address& address, const Dialer& dialer,
                           const std::stop_token& stop) {
  if (dialer.key || mentions(status, "refused") || !asks_for_key(address, stop))
    return explain_status(status);
  return {Disconnect::Kind::kRefused,
          "it has a cluster key; give the head the same with --cluster-key"};
}

std::optional<Disconnect> explain_version(const wire::Version& version) {
  if (version.protocol() == this_version().protocol()) return std::nullopt;
  return Disconnect{Disconnect::Kind::kRefused,
                    fmt::format("it has {}, but the head has {}; run one release everywhere",
                                quote_worker(describe(version)), describe(this_version()))};
}

}  // namespace baton
