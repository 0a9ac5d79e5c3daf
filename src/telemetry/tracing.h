#pragma once

#include <functional>
#include <string>

#include "telemetry/record.h"

namespace baton {

/// What turns a record into a trace and sends it, for one thread at a time. It is empty unless the
/// OTEL_* variables ask for traces. `operation` names the work of a request that is not a chat.
std::function<void(const Record&)> make_trace_writer(std::string_view model, std::string operation);

}  // namespace baton
