// POST /api/embed and /api/embeddings

#include <fmt/ranges.h>

#include "base/types.h"
#include "http/apis.h"
#include "http/ollama/ollama_request.h"
#include "http/openai/embeddings.h"
#include "http/request_fields.h"

namespace baton::http {

Reply ollama_embed(const Service& service, const Incoming& incoming) {
  const Clock::time_point began = Clock::now();
  const bool is_older = incoming.path == "/api/embeddings";
  Json json = parse_request(service, incoming);
  if (json["truncate"].is_null()) json["truncate"] = true;
  if (json["dimensions"] == 0) json.erase("dimensions");
  // The older route does not normalize.
  if (is_older) json["embd_normalize"] = -1;
  const Field body(json);
  follow_keep_alive(body, service);
  const Field input = body[is_older ? "prompt" : "input"];
  // With no input, the request only loads the model.
  const bool is_empty = input.json().empty() || input.is_blank();
  if (is_older && !is_empty) input.text();
  const auto [vectors, tokens] =
      is_empty ? SpelledEmbeddings{} : spell_embeddings(body, input, false, service, incoming);
  if (is_older)
    return {200, fmt::format(R"({{"embedding":{}}})", is_empty ? "[]" : vectors.front())};
  return {
      200,
      fmt::format(
          R"({{"model":{},"embeddings":[{}],"total_duration":{},"load_duration":{},"prompt_eval_count":{}}})",
          serialize(service.model_name()), fmt::join(vectors, ","),
          std::chrono::nanoseconds(service.load_time + (Clock::now() - began)).count(),
          service.load_time.count(), tokens)};
}

}  // namespace baton::http
