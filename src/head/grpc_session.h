#pragma once

#include "baton/options.h"
#include "head/worker_session.h"
#include "rpc/dialer.h"

namespace baton {

Dialer dialer_of(const EngineOptions& options);

/// Sessions with real workers, under the options' cluster key and stage timeout.
SessionFactory grpc_sessions(const EngineOptions& options, std::uint64_t model = 0);

}  // namespace baton
