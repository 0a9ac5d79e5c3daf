#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace baton {

struct HttpCall {
  /// Of the reply. One that is absent is empty, or 0.
  struct Headers {
    std::string link;
    std::int64_t retry_after_seconds = 0;
  };

  std::string url;
  /// Sent as a bearer token, to the first host only. May be empty.
  std::string token;
  /// Asks for the body from this byte on. A server may ignore that, and answer 200, not 206.
  std::uint64_t first_byte = 0;
  /// Gets the status and each piece of a successful reply's body. It may throw.
  std::function<void(long status, std::span<const char>)> on_data;
  /// JSON to POST. With none, the call is a GET.
  std::string body;
  /// Gets the start of an unsuccessful reply's body. May be null.
  std::string* refusal = nullptr;
  /// May be null.
  Headers* headers = nullptr;
  /// Asked about once a second, even in silence. True makes the transfer fail. May be empty.
  std::function<bool()> should_stop;
  /// Unless it is 0, asks for the body only up to there.
  std::uint64_t end_byte = 0;
};

/// Follows redirects, and returns the final status. Throws `kUnavailable` if the transfer fails.
long http_call(const HttpCall& request);

}  // namespace baton
