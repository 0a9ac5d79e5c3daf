#pragma once

#include <optional>
#include <string>
#include <vector>

#include "http/request_fields.h"

namespace baton::http {

/// The prompts of a request for text.
struct Prompts {
  std::vector<ChatTurn> turns;
  /// Each one's text, unless it came as token ids.
  std::vector<std::optional<std::string>> texts;
};

/// `prompt` is a text, a list of token ids and texts, or a list of either kind of prompt. With a
/// `suffix`, each is the text before a gap.
Prompts read_prompts(const Field& body, const Service& service, const Incoming& incoming);

/// llama-server's `input_prefix`, `input_suffix` and `input_extra`.
Prompts read_infill(const Field& body, const Service& service, const Incoming& incoming);

/// `n`, the number of choices for each prompt.
int read_samples(const Field& body);

}  // namespace baton::http
