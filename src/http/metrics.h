#pragma once

#include <string>

#include "baton/engine.h"

namespace baton::http {

/// The status in Prometheus's text format.
std::string format_metrics(const EngineStatus& status);

}  // namespace baton::http
