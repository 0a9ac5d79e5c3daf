#pragma once

#include <cstdint>
#include <string>

#include "baton/generation.h"
#include "http/openai_request.h"

namespace baton::http {

/// The JSON of one completion's reply: whole, or as the chunks of a stream.
class CompletionFormat {
 public:
  CompletionFormat(Api api, std::string model, bool include_usage);

  std::string whole(const std::string& text, const Summary& summary) const;

  // These give server-sent events.
  /// May be empty.
  std::string opening() const;
  /// With no text, it keeps a connection alive: some clients do not count SSE comments.
  std::string piece(const std::string& text) const;
  /// The finish reason, the usage if it was asked for, and `[DONE]`.
  std::string closing(const Summary& summary) const;

 private:
  struct Shapes;

  Api api_;
  std::string model_;
  bool include_usage_;
  std::string id_;
  std::int64_t created_;
};

/// One server-sent event. `data` must be one line, as serialized JSON is.
std::string event(std::string_view data);

}  // namespace baton::http
