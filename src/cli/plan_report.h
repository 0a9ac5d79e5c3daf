#pragma once

#include <ostream>
#include <string>

#include "baton/options.h"

namespace baton::cli {

/// `baton plan`: what an engine with these options would do, as a table or as JSON. Of a repository
/// that has not been downloaded it reads only headers, and tells which of its quantizations fit
/// even where it then throws that the chosen one does not.
void report_plan(EngineOptions options, bool is_one_of_several, bool as_json, std::ostream& out);

/// In the words of both `plan` and `serve`.
std::string describe_context(int request_tokens, int pool_tokens);

}  // namespace baton::cli
