#include "rpc/grpc_link.h"

namespace baton {

namespace {

wire::LinkMessage message_of(const Step& step) {
  wire::LinkMessage message;
  encode(step, *message.mutable_step());
  return message;
}

wire::LinkMessage message_of(std::uint64_t ticket, std::int64_t step) {
  wire::LinkMessage message;
  message.mutable_place()->set_ticket(ticket);
  message.mutable_place()->set_step(step);
  return message;
}

struct DialledLink final : Link {
  explicit DialledLink(const std::shared_ptr<grpc::Channel>& channel) : stub(channel) {}
  ~DialledLink() override { cancel(); }

  bool send(const Step& step) override { return call.write(message_of(step)); }
  bool wait_until_broken() override {
    for (wire::LinkMessage message; call.read(message);) {
    }
    return was_silence(call.finish());
  }
  std::optional<Step> receive() override {
    wire::LinkMessage message;
    return call.read(message) ? std::optional(decode(std::move(*message.mutable_step())))
                              : std::nullopt;
  }
  void cancel() override { call.cancel(); }

  wire::Worker::Stub stub;
  TwoWayCall<wire::LinkMessage, wire::LinkMessage> call;
};

}  // namespace

OpenedLink open_grpc_link(const Address& address, const Dialer& dialer, LinkRole role,
                          std::uint64_t ticket, std::int64_t first_step, Clock::duration patience,
                          const std::stop_token& stop) {
  const std::shared_ptr<grpc::Channel> channel = open_channel(address, dialer, stop);
  if (!channel || try_to_connect(*channel, patience, stop) != Reach::kConnected) return {};
  auto link = std::make_unique<DialledLink>(channel);
  auto& call = link->call;
  call.start(role == LinkRole::kFeed   ? link->stub.Feed(call.context())
             : role == LinkRole::kPull ? link->stub.Pull(call.context())
                                       : link->stub.Collect(call.context()));
  const std::stop_callback on_stop(stop, [&call] { call.cancel(); });
  wire::LinkMessage answer;
  if (!call.write(message_of(ticket, first_step)) || !call.read(answer) ||
      answer.place().step() < 0)
    return {};
  return {std::move(link), answer.place().step()};
}

wire::Place ServedLink::read_opening() {
  wire::LinkMessage message;
  stream_.Read(&message);
  return message.place();
}

void ServedLink::confirm(std::int64_t first_step) { stream_.Write(message_of(0, first_step)); }

bool ServedLink::send(const Step& step) { return stream_.Write(message_of(step)); }

bool ServedLink::wait_until_broken() {
  for (wire::LinkMessage message; stream_.Read(&message);) {
  }
  return false;
}

std::optional<Step> ServedLink::receive() {
  wire::LinkMessage message;
  return stream_.Read(&message) ? std::optional(decode(std::move(*message.mutable_step())))
                                : std::nullopt;
}

}  // namespace baton
