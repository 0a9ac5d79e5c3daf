#include "http/errors.h"

#include <map>

#include "base/json.h"

namespace baton::http {
namespace {

struct Translation {
  int status;
  const char* type;
  const char* code;
};

Translation translate(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalidArgument:
      return {400, "invalid_request_error", nullptr};
    case ErrorKind::kContextLength:
      return {400, "invalid_request_error", "context_length_exceeded"};
    case ErrorKind::kDenied:
      return {403, "invalid_request_error", "denied"};
    case ErrorKind::kNotFound:
      return {404, "invalid_request_error", "model_not_found"};
    case ErrorKind::kOverloaded:
      return {429, "rate_limit_error", "rate_limit_exceeded"};
    case ErrorKind::kUnavailable:
      return {503, "server_error", "unavailable"};
    case ErrorKind::kTimeout:
      return {504, "server_error", "timeout"};
    case ErrorKind::kBadModel:
    case ErrorKind::kInternal:
      break;
  }
  return {500, "server_error", nullptr};
}

const char* anthropic_type(int status) {
  static const std::map<int, const char*> kTypes = {
      {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},
      {413, "request_too_large"},    {429, "rate_limit_error"}, {503, "overloaded_error"},
      {504, "timeout_error"}};
  if (const auto known = kTypes.find(status); known != kTypes.end()) return known->second;
  return status < 500 ? "invalid_request_error" : "api_error";
}

Reply envelope(std::string_view path, Translation translation, std::string_view message) {
  if (path.starts_with("/api/")) return {translation.status, serialize({{"error", message}})};
  if (path.starts_with("/v1/messages")) {
    const Json error = {{"type", anthropic_type(translation.status)}, {"message", message}};
    return {translation.status, serialize({{"type", "error"}, {"error", error}})};
  }
  // Codex gives up at a 429, which it takes for a spent quota, but tries a 503 again.
  if (path.ends_with("/responses") && translation.status == 429)
    translation = {503, "server_error", "overloaded"};
  const Json error = {{"message", message},
                      {"type", translation.type},
                      {"param", nullptr},
                      {"code", translation.code != nullptr ? Json(translation.code) : Json()}};
  return {translation.status, serialize({{"error", error}})};
}

}  // namespace

Reply error_reply(std::string_view path, const Error& error) {
  return envelope(path, translate(error.kind()), error.what());
}

Reply starting_reply(std::string_view path, const Progress& progress) {
  Reply reply = error_reply(
      path, Error(ErrorKind::kUnavailable, "the server is starting: " + progress.activity));
  Json body = Json::parse(reply.body);
  body["progress"] = {{"activity", progress.activity},
                      {"done_bytes", progress.done_bytes},
                      {"total_bytes", progress.total_bytes}};
  reply.body = serialize(body);
  return reply;
}

Reply error_reply(std::string_view path, int status, std::string_view message) {
  const char* const type = status < 500 ? "invalid_request_error" : "server_error";
  return envelope(path, {status, type, status == 401 ? "invalid_api_key" : nullptr}, message);
}

}  // namespace baton::http
