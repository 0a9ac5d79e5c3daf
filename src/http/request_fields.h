#pragma once

#include <optional>
#include <string>

#include "baton/chat.h"
#include "http/chat_options.h"
#include "http/json.h"
#include "http/routes.h"

namespace baton::http {

// What the APIs' requests have in common. Unknown fields are ignored, but a known one that would
// change the reply and is not supported is refused.

/// The body, with the server's default fields where it has none of its own.
Json parse_request(const Service& service, const Incoming& incoming);
Json with_default_fields(Json body, const Service& service);

/// Refuses the field unless it is absent or in `harmless`, a JSON array.
void refuse_unless(const Field& field, std::string_view harmless = "[]");

/// Adds sampling, length, stops, grammar and caching to a turn that has its prompt.
void read_generation(const Field& body, const Service& service, const Incoming& incoming,
                     ChatTurn& turn);

/// How many alternatives to give with each logprob, where a request asks for `wanted`.
int top_logprobs(int wanted, ChatTurn& turn);

/// The schema of an API's `format` field, or else of llama-server's `json_schema`.
std::optional<OutputSchema> read_output_format(const Field& body, const Field& format);

BatchOptions batch_options(const Field& body, const Service& service, const Incoming& incoming);

Tool read_tool(const Field& function, std::string_view schema_key = "parameters");
ToolChoice read_tool_mode(const Field& mode);
/// The reply must be one call of this tool.
void require_tool(Chat& chat, std::string name);

}  // namespace baton::http
