#pragma once

#include "http/json.h"
#include "http/routes.h"

namespace baton::http {

const char* name_of(ModelState state);
const char* name_of(ModelKind kind);
/// As RFC 3339 has it.
std::string utc_time(std::chrono::system_clock::time_point time);

}  // namespace baton::http
