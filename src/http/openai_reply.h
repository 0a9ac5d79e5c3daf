#pragma once

#include <cstdint>
#include <string>

#include "baton/generation.h"
#include "http/openai_request.h"

namespace baton::http {

/// The JSON of one completion's reply: whole, or as the chunks of a stream.
class CompletionFormat {
 public:
  CompletionFormat(Api api, std::string model, const CompletionRequest& request);

  std::string whole(const Output& output);

  // These give server-sent events.
  /// May be empty.
  std::string opening() const;
  /// With no text, it keeps a connection alive: some clients do not count SSE comments.
  std::string piece(const Output& output);
  /// The finish reason, the usage if it was asked for, and `[DONE]`.
  std::string closing(const Summary& summary) const;

 private:
  struct Shapes;

  Api api_;
  std::string model_;
  bool include_usage_;
  bool has_logprobs_;
  /// The characters of the tokens whose logprobs have been sent.
  std::size_t text_offset_ = 0;
  std::string id_;
  std::int64_t created_;
};

/// One server-sent event. `data` must be one line, as serialized JSON is.
std::string event(std::string_view data);

}  // namespace baton::http
