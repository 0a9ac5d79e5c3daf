#pragma once

#include "baton/options.h"
#include "head/worker_session.h"

namespace baton {

/// Sessions with real workers, under the options' cluster key and stage timeout.
SessionFactory grpc_sessions(const EngineOptions& options);

}  // namespace baton
