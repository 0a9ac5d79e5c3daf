#include "http/access_control.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "http/errors.h"
#include "http/origins.h"
#include "http/reply_writer.h"

namespace baton::http {
namespace {

/// What needs no key. The list of models does: apps try a key on it, and it names the model.
constexpr auto kOpenPaths = std::to_array<std::string_view>(
    {"/health", "/v1/health", "/", "/chat", "/page.js", "/dashboard.js", "/chat.js", "/machines.js",
     "/conversations.js", "/dashboard.css"});

std::string bearer_token(const RequestHead& head) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string authorization = head.header("Authorization");
  const bool is_bearer = lower_case(authorization).starts_with(kScheme);
  return std::string(trim(std::string_view(authorization).substr(is_bearer ? kScheme.size() : 0)));
}

std::string choose_request_id(const RequestHead& head) {
  constexpr std::size_t kMaxIdLength = 128;
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("-_.:/+=").find(c) != std::string_view::npos;
  };
  std::string id = head.header(kRequestIdHeader);
  if (!id.empty() && id.size() <= kMaxIdLength && std::ranges::all_of(id, is_plain)) return id;
  return random_id("req_");
}

bool is_preflight(const RequestHead& head) {
  return head.method == "OPTIONS" && !head.header("Origin").empty();
}

}  // namespace

AccessControl::AccessControl(AccessOptions options) : options_(std::move(options)) {
  for (std::string& origin : options_.cors_origins) origin = origin_pattern(origin);
  for (const std::string& key : options_.api_keys) key_digests_.push_back(sha256(key));
}

/// Digests are of one length, so the time tells neither a key's length nor which has matched.
bool AccessControl::is_key(std::string_view candidate) const {
  const std::string digest = sha256(candidate);
  return std::ranges::count_if(key_digests_, [&](const std::string& known) {
           return CRYPTO_memcmp(known.data(), digest.data(), digest.size()) == 0;
         }) > 0;
}

std::optional<std::string> AccessControl::accepted_key(const RequestHead& head) const {
  for (const std::string& key : {bearer_token(head), head.header("x-api-key")}) {
    if (!key.empty() && (key_digests_.empty() || is_key(key))) return key;
  }
  return key_digests_.empty() ? std::optional<std::string>("") : std::nullopt;
}

/// A page can send a plain POST anywhere without a preflight, so leaving out the headers of CORS
/// would only hide the reply from it.
bool AccessControl::is_welcome(const RequestHead& head) const {
  const std::string origin = head.header("Origin");
  if (origin.empty() || is_allowed_origin(origin, options_.cors_origins)) return true;
  // A site can point its own name at this machine, and so seem to be this server's page.
  const std::string host = head.header("Host");
  return is_origin_of(origin, host) && (!key_digests_.empty() || is_beyond_public_dns(host));
}

std::optional<Reply> AccessControl::screen(const RequestHead& head) const {
  if (!is_welcome(head)) {
    return error_reply(head.path, 403,
                       fmt::format("pages from {:.200} may not use this server; allow them with "
                                   "--cors-origins",
                                   head.header("Origin")));
  }
  if (is_preflight(head)) return Reply{.status = 204};
  const bool is_open = (head.method == "GET" || head.method == "HEAD") &&
                       std::ranges::find(kOpenPaths, head.path) != kOpenPaths.end();
  if (!is_open && !accepted_key(head)) {
    const bool has_none = bearer_token(head).empty() && head.header("x-api-key").empty();
    return error_reply(head.path, 401,
                       has_none ? "an API key is needed, as a bearer token or in x-api-key"
                                : "the API key is not valid");
  }
  const std::string encoding = head.header("Content-Encoding");
  if (!encoding.empty() && encoding != "zstd" && encoding != "identity") return explain(head, 415);
  const std::int64_t length = parse_integer(head.header("Content-Length")).value_or(0);
  if (std::cmp_greater(length, options_.max_body_bytes)) return explain(head, 413);
  return std::nullopt;
}

std::vector<std::pair<std::string, std::string>> AccessControl::reply_headers(
    const RequestHead& head) const {
  const std::string id = choose_request_id(head);
  std::vector<std::pair<std::string, std::string>> headers = {
      {kRequestIdHeader, id}, {"request-id", id}, {"Vary", "Origin"}};
  const std::string origin = head.header("Origin");
  if (origin.empty() || !is_allowed_origin(origin, options_.cors_origins)) return headers;
  headers.emplace_back("Access-Control-Allow-Origin", header_text(origin));
  if (!is_preflight(head)) {
    headers.emplace_back("Access-Control-Expose-Headers",
                         "x-request-id, request-id, x-baton-warning, retry-after");
    return headers;
  }
  // A wildcard would not cover Authorization, and each SDK adds headers of its own.
  headers.emplace_back("Access-Control-Allow-Headers",
                       header_text(head.header("Access-Control-Request-Headers")));
  headers.emplace_back("Vary", "Access-Control-Request-Headers");
  headers.emplace_back("Access-Control-Allow-Methods", "GET, POST, DELETE");
  headers.emplace_back("Access-Control-Allow-Private-Network", "true");
  headers.emplace_back("Access-Control-Max-Age", "600");
  return headers;
}

RequestIds AccessControl::ids_of(const RequestHead& head, const std::string& agent_session_header) {
  const auto read = [&](const char* name) { return header_text(head.header(name)); };
  const std::string session = read("x-session-id");
  // Codex has the second name.
  return {.session = session.empty() ? read("session_id") : session,
          .agent_session = read(agent_session_header.c_str()),
          .traceparent = read("traceparent"),
          .tracestate = read("tracestate")};
}

Reply AccessControl::explain(const RequestHead& head, int status) const {
  const auto message = [&]() -> std::string {
    switch (status) {
      case 400:
        if (head.header("Content-Encoding") == "zstd") return "the body is not valid zstd";
        return "the request is cut short, is not valid HTTP, or has more than 100 headers or one "
               "of 32 KiB";
      case 404:
        return fmt::format("there is no route {} {:.200}", head.method, head.path);
      case 413:
        return fmt::format("the body is larger than {}; --max-body-size raises the limit",
                           format_bytes(options_.max_body_bytes));
      case 414:
        return "the URL is longer than 8 KiB";
      case 415:
        return fmt::format(
            "a body in the encoding '{:.40}' cannot be read; send it plain or in zstd",
            head.header("Content-Encoding"));
      default:
        return "the request cannot be served";
    }
  };
  return error_reply(head.path, status, message());
}

std::string header_text(std::string_view text) {
  // Proxies commonly allow 4 KiB for all of a reply's headers.
  constexpr std::size_t kMaxHeaderText = 1024;
  std::string line;
  for (const char c : trim(text)) {
    if (line.size() >= kMaxHeaderText - 6) return line + "...";
    const auto byte = static_cast<unsigned char>(c);
    line += byte >= 0x20 && byte < 0x7F ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return line;
}

}  // namespace baton::http
