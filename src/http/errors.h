#pragma once

#include <string_view>

#include "baton/error.h"
#include "baton/options.h"
#include "http/exchange.h"

namespace baton::http {

/// The error envelope of the API that `path` belongs to, with the status that fits the error's
/// kind.
Reply error_reply(std::string_view path, const Error& error);

/// The same, for a refusal that no `ErrorKind` stands for.
Reply error_reply(std::string_view path, int status, std::string_view message);

/// The 503 of a server that has no engine yet.
Reply starting_reply(std::string_view path, const Progress& progress);

}  // namespace baton::http
