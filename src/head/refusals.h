#pragma once

// Why a call to a worker has failed, in words that say what to do.

#include "head/worker_session.h"
#include "rpc/transport.h"

namespace baton {

/// A worker's own words, cut short and made printable.
std::string quote_worker(std::string_view text);

Disconnect explain_status(const grpc::Status& status);

/// The same for a call that never got a connection. It may make one more, to learn why.
Disconnect explain_refusal(const grpc::Status& status, const Address& address, const Dialer& dialer,
                           const std::stop_token& stop);

/// Nothing if the worker speaks this protocol.
std::optional<Disconnect> explain_version(const wire::Version& version);

}  // namespace baton
