#pragma once

#include <string_view>

#include "baton/engine.h"

namespace baton::http {

enum class Api { kChat, kText };

struct CompletionRequest {
  Request request;
  bool stream = false;
  bool include_usage = false;
};

/// Reads the body of /v1/chat/completions or /v1/completions. Unknown fields are ignored, but a
/// known one that would change the reply and is not supported is refused.
CompletionRequest parse_completion(Api api, std::string_view body, const Engine& engine);

}  // namespace baton::http
