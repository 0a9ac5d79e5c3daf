#pragma once

#include <span>

#include "http/json.h"

namespace baton::http {

/// The list of the chat and responses APIs, to which llama-server's own adds `with_ids`.
Json logprob_entries(std::span<const TokenLogprobs> tokens, bool with_ids = false);

/// The text API's lists. `text_offset` counts the characters before these tokens, and moves on.
Json logprob_lists(std::span<const TokenLogprobs> tokens, std::size_t& text_offset);

}  // namespace baton::http
