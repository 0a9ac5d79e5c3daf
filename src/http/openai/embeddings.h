#pragma once

#include "http/json.h"
#include "http/routes.h"

namespace baton::http {

struct SpelledEmbeddings {
  /// Each is JSON.
  std::vector<std::string> vectors;
  int tokens = 0;
};

/// Embeds `input`, with the body's truncation, dimensions and norm.
SpelledEmbeddings spell_embeddings(const Field& body, const Field& input, bool as_base64,
                                   const Service& service, const Incoming& incoming);

}  // namespace baton::http
