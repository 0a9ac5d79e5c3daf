#pragma once

#include <chrono>
#include <optional>

#include "http/json.h"
#include "http/routes.h"

namespace baton::http {

/// A body of /api/chat or /api/generate with the fields that /v1/chat/completions has for the same.
Json as_chat_completion(const Field& body, const Service& service);

/// Does what `keep_alive` says, if there is one: seconds, or a text such as "1h30m". Less than 0
/// means for ever.
void follow_keep_alive(const Field& body, const Service& service);
/// Whether that is 0.
bool wants_unloading(const Field& body);

}  // namespace baton::http
