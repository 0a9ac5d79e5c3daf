#pragma once

#include "http/openai_request.h"
#include "http/routes.h"

namespace baton::http {

/// Serves a completion. A request that is refused gets its status before any event is sent, and
/// one whose client hangs up is cancelled.
Reply complete(Api api, const Service& service, const Incoming& incoming);

}  // namespace baton::http
