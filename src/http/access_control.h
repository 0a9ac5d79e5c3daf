#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "baton/server.h"
#include "http/exchange.h"

namespace baton::http {

/// A request before its body has been read.
struct RequestHead {
  std::string_view method;
  std::string_view path;
  /// Empty for one that is absent.
  std::function<std::string(const char*)> header;
};

inline constexpr const char* kRequestIdHeader = "x-request-id";

/// Decides which requests are let in, and what every reply is stamped with. It does no I/O. For any
/// thread.
class AccessControl {
 public:
  explicit AccessControl(AccessOptions options);

  const AccessOptions& options() const { return options_; }

  /// The answer to a request that goes no further: a refusal, or that to a preflight.
  std::optional<Reply> screen(const RequestHead& head) const;

  /// The request's key that is accepted. Where none is needed, whatever it has sent.
  std::optional<std::string> accepted_key(const RequestHead& head) const;

  /// The request's id, which may be new at each call, and the headers of CORS.
  std::vector<std::pair<std::string, std::string>> reply_headers(const RequestHead& head) const;

  /// What a request calls itself, but for `RequestIds::request`.
  static RequestIds ids_of(const RequestHead& head, const std::string& agent_session_header);

  /// The body for a status that the HTTP library has chosen.
  Reply explain(const RequestHead& head, int status) const;

 private:
  bool is_key(std::string_view candidate) const;
  bool is_welcome(const RequestHead& head) const;

  AccessOptions options_;
  std::vector<std::string> key_digests_;
};

/// Any text as printable ASCII of a bounded length.
std::string header_text(std::string_view text);

}  // namespace baton::http
