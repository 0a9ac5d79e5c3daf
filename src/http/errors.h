#pragma once

#include <string_view>

#include "baton/error.h"
#include "http/exchange.h"

namespace baton::http {

/// OpenAI's error envelope, with the status that fits the error's kind.
Reply error_reply(const Error& error);

/// The same, for a request that reached no route.
Reply error_reply(int status, std::string_view message);

}  // namespace baton::http
