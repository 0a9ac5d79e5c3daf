#include "head/inspection.h"

#include "head/refusals.h"

namespace baton {
namespace {

grpc::Status inspect(const std::shared_ptr<grpc::Channel>& channel, const std::string& peer,
                     wire::Inspection& answer) {
  wire::InspectOrder order;
  order.set_peer_address(peer);
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
  return wire::Worker::NewStub(channel)->Inspect(&context, order, &answer);
}

[[noreturn]] void lose(const Disconnect& why) { throw WorkerLost(why.reason, why.kind); }

}  // namespace

WorkerInspection inspect_worker(const Address& worker, const Dialer& dialer) {
  const auto channel = open_channel(worker, dialer);
  const Reach reach = try_to_connect(*channel, std::chrono::seconds(3));
  if (reach == Reach::kNoAnswer) lose(Disconnect::silence());
  wire::Inspection answer;
  const grpc::Status status = inspect(channel, "", answer);
  if (status.error_code() == grpc::StatusCode::UNIMPLEMENTED)
    lose({Disconnect::Kind::kRefused, "it has an earlier release, or is not a Baton worker"});
  if (!status.ok()) {
    lose(reach == Reach::kRefused ? explain_refusal(status, worker, dialer, {})
                                  : explain_status(status));
  }
  if (const std::optional<Disconnect> why = explain_version(answer.version())) lose(*why);
  const std::optional<LinkTimes> link = time_both_ways(channel);
  if (!link)
    lose({Disconnect::Kind::kFailed, "its link takes over ten seconds for half a megabyte"});
  return {quote_worker(describe(answer.version())), decode(answer.offer()), *link};
}

std::optional<LinkTimes> time_between(const Address& from, const Address& to,
                                      const Dialer& dialer) {
  wire::Inspection answer;
  if (!inspect(open_channel(from, dialer), to.to_string(), answer).ok() ||
      answer.sent_bytes_per_second() == 0) {
    return std::nullopt;
  }
  return LinkTimes{answer.link_seconds(), answer.sent_bytes_per_second(),
                   answer.received_bytes_per_second()};
}

}  // namespace baton
