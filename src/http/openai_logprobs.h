#pragma once

#include <span>

#include "http/json.h"
#include "http/openai_request.h"

namespace baton::http {

/// A choice's `logprobs`. `text_offset` counts the characters before these tokens, and moves on.
Json format_logprobs(Api api, std::span<const TokenLogprobs> tokens, std::size_t& text_offset);

}  // namespace baton::http
