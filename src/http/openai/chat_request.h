#pragma once

#include "http/request_fields.h"

namespace baton::http {

/// The chat in a body of /v1/chat/completions.
Chat read_chat(const Field& body, const Service& service, const Incoming& incoming);

/// Whether it has the API's older `functions`, and so wants the older reply.
bool uses_functions(const Field& body);

}  // namespace baton::http
