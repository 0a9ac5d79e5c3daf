#pragma once

#include "baton/status.h"
#include "telemetry/record.h"

namespace baton {

void count_request(const Record& record, RequestStatistics& statistics);

/// One line, with the same numbers.
void log_request(const Record& record);

}  // namespace baton
