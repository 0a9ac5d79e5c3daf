#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "baton/generation.h"

namespace baton::http {

// What routes see of HTTP, so that only server.cpp has to include the library.

struct Incoming {
  std::string path;
  std::string body;
  std::multimap<std::string, std::string> query;
  /// `ids.request` is what the reply's `x-request-id` will be.
  RequestIds ids;
  /// The bearer token or `x-api-key`, if any. It tells tenants apart.
  std::string api_key;
  /// True once the client has hung up.
  std::function<bool()> client_gone;
};

/// Sends bytes at once. False if the client has gone.
using Write = std::function<bool(std::string_view)>;

inline constexpr const char* kEventStream = "text/event-stream";
inline constexpr const char* kJsonLines = "application/x-ndjson";

struct Reply {
  int status = 200;
  /// Unless there is a stream.
  std::string body;
  const char* content_type = "application/json";
  /// Writes the body bit by bit, after the headers have been sent.
  std::function<void(const Write&)> stream;
  /// What the request asked for and does not get. Any text; it becomes the header
  /// `x-baton-warning`.
  std::string warning;
};

}  // namespace baton::http
