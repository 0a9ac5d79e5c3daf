#pragma once

#include <opentelemetry/sdk/trace/tracer_provider.h>

#include <memory>

namespace baton {

/// Sends spans over OTLP as the standard OTEL_* variables say. Null if they name no destination.
/// Throws `kInvalidArgument` for a value that is not supported. At its end it goes on sending for
/// `kPatienceAtEnd` at most, and then waits only for the batch in hand.
std::shared_ptr<opentelemetry::sdk::trace::TracerProvider> make_trace_provider();

}  // namespace baton
