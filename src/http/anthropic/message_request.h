#pragma once

#include "http/request_fields.h"

namespace baton::http {

/// The chat in a body of /v1/messages.
Chat read_message_request(const Field& body, const Service& service, const Incoming& incoming);

}  // namespace baton::http
