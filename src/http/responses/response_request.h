#pragma once

#include <map>
#include <string>

#include "http/request_fields.h"

namespace baton::http {

/// A tool as the client knows it. The model sees every one as a function with one flat name.
struct ClientTool {
  std::string name;
  /// Empty outside a namespace.
  std::string space;
  /// The tool takes free text, which the model writes as the argument `input`.
  bool is_custom = false;
};

/// A body of /v1/responses.
struct ResponseRequest {
  Chat chat;
  /// The conversation's items, with those of the previous response and of references filled in.
  Json items = Json::array();
  /// By the model's names.
  std::map<std::string, ClientTool> tools;
  /// The body's `tools`, less the hosted ones, which are skipped.
  Json declared_tools = Json::array();
};

/// Where `encrypted_content` has this prefix, the rest is the reasoning itself.
inline constexpr std::string_view kPlainReasoning = "baton.v1:";

ResponseRequest read_response_request(const Field& body, const Service& service,
                                      const Incoming& incoming);

}  // namespace baton::http
