#pragma once

#include "baton/server.h"
#include "http/json.h"

namespace baton::http {

/// Reads whether and how long the model reasons, in any client's spelling, and the template's
/// variables. The API's own fields must be in `chat` already.
void read_chat_options(const Field& body, const RequestDefaults& defaults, Chat& chat);

}  // namespace baton::http
