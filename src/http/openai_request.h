#pragma once

#include "baton/engine.h"
#include "http/exchange.h"

namespace baton::http {

enum class Api { kChat, kText };

struct CompletionRequest {
  Request request;
  bool stream = false;
  bool include_usage = false;
};

/// Reads the body of /v1/chat/completions or /v1/completions. Unknown fields are ignored, but a
/// known one that would change the reply and is not supported is refused.
CompletionRequest parse_completion(Api api, const Incoming& incoming, const Engine& engine);

}  // namespace baton::http
