#pragma once

// A group's links. A token needs two sums for each layer, and gRPC hands every message from thread
// to thread, so here the thread that computes polls the sockets itself.

#include <memory>
#include <stop_token>

#include "rpc/dialer.h"
#include "rpc/meeting.h"
#include "stage/groups/exchange.h"

namespace baton {

/// Connects with the other members. `door` listens for those of higher rank. Null unless all are
/// there within a few seconds.
std::shared_ptr<Exchange> meet_over_sockets(const Meeting& meeting, const Dialer& dialer,
                                            const Socket& door, const std::stop_token& stop);

}  // namespace baton
