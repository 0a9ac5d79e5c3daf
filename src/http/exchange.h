#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace baton::http {

// What routes see of HTTP, so that only server.cpp has to include the library.

struct Incoming {
  std::string body;
  /// The bearer token or `x-api-key`, if any. It is not checked, and only tells tenants apart.
  std::string api_key;
  /// True once the client has hung up.
  std::function<bool()> client_gone;
};

/// Sends bytes at once. False if the client has gone.
using Write = std::function<bool(std::string_view)>;

struct Reply {
  int status = 200;
  /// Unless there is a stream.
  std::string body;
  const char* content_type = "application/json";
  /// Writes server-sent events, after the headers have been sent.
  std::function<void(const Write&)> stream;
};

}  // namespace baton::http
