#pragma once

#include <opentelemetry/sdk/trace/tracer_provider.h>

#include <memory>

namespace baton {

/// Sends spans over OTLP as the standard OTEL_* variables say. Null if they name no destination.
/// Throws `kInvalidArgument` for a value that is not supported.
std::unique_ptr<opentelemetry::sdk::trace::TracerProvider> make_trace_provider();

}  // namespace baton
