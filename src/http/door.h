#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "http/exchange.h"

namespace baton::http {

struct DoorOptions {
  /// With none, every request is let in.
  std::vector<std::string> api_keys;
  /// PEM files. With them the server speaks only HTTPS.
  std::filesystem::path certificate_file;
  std::filesystem::path private_key_file;
  /// The web pages that may call the API, each as `origin_pattern` returns it.
  std::vector<std::string> cors_origins;
  /// Before and after decompression.
  std::uint64_t max_body_bytes = std::uint64_t{32} << 20;
  /// Above the most requests that can run and wait.
  int max_connections = 4608;
  /// How long a client may stall while it sends a request or reads a reply.
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(60);
  /// Between requests. Longer than clients' pools keep a connection, so that they close it first.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(120);

  bool uses_tls() const { return !certificate_file.empty() || !private_key_file.empty(); }
};

/// A request before its body has been read.
struct RequestHead {
  std::string_view method;
  std::string_view path;
  /// Empty for one that is absent.
  std::function<std::string(const char*)> header;
};

inline constexpr const char* kRequestIdHeader = "x-request-id";

/// Decides who comes in, and what every reply is stamped with. It does no I/O. For any thread.
class Door {
 public:
  explicit Door(DoorOptions options);

  const DoorOptions& options() const { return options_; }

  /// The answer to a request that goes no further: a refusal, or that to a preflight.
  std::optional<Reply> screen(const RequestHead& head) const;

  /// The request's key that opens the door. Where none is needed, whatever it has sent.
  std::optional<std::string> accepted_key(const RequestHead& head) const;

  /// The request's id, which may be new at each call, and the headers of CORS.
  std::vector<std::pair<std::string, std::string>> reply_headers(const RequestHead& head) const;

  /// The body for a status that the HTTP library has chosen.
  Reply explain(const RequestHead& head, int status) const;

 private:
  bool is_key(std::string_view candidate) const;
  bool is_welcome(const RequestHead& head) const;

  DoorOptions options_;
  std::vector<std::string> key_digests_;
};

/// Any text as printable ASCII of a bounded length.
std::string header_text(std::string_view text);

}  // namespace baton::http
