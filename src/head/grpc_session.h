#pragma once

#include "baton/options.h"
#include "head/worker_session.h"
#include "rpc/dialer.h"

namespace baton {

Dialer dialer_of(const EngineOptions& options);

/// Sessions with real workers.
SessionFactory grpc_sessions(Dialer dialer, std::uint64_t model = 0);

}  // namespace baton
