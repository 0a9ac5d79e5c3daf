#pragma once

#include "rpc/link.h"
#include "rpc/transport.h"

namespace baton {

/// Opens a link on a connection of its own, to the stage with that ticket. `first_step` counts only
/// for pulling.
OpenedLink open_grpc_link(const Address& address, const Dialer& dialer, LinkRole role,
                          std::uint64_t ticket, std::int64_t first_step, Clock::duration patience,
                          const std::stop_token& stop);

/// The worker's end of such a link, for as long as the call's handler runs.
class ServedLink final : public Link {
 public:
  using Stream = grpc::ServerReaderWriter<wire::LinkMessage, wire::LinkMessage>;

  ServedLink(grpc::ServerContext& context, Stream& stream) : context_(context), stream_(stream) {}

  /// Reads the caller's first message. Its ticket is 0 if there is none.
  wire::Place read_opening();
  void confirm(std::int64_t first_step);

  bool send(const Step& step) override;
  bool wait_until_broken() override;
  std::optional<Step> receive() override;
  void cancel() override { context_.TryCancel(); }

 private:
  grpc::ServerContext& context_;
  Stream& stream_;
};

}  // namespace baton
