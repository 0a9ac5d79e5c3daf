#include "http/errors.h"

#include "http/json.h"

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

Reply envelope(const Translation& translation, std::string_view message) {
  const Json error = {{"message", message},
                      {"type", translation.type},
                      {"param", nullptr},
                      {"code", translation.code != nullptr ? Json(translation.code) : Json()}};
  return {translation.status, serialize({{"error", error}})};
}

}  // namespace

Reply error_reply(const Error& error) { return envelope(translate(error.kind()), error.what()); }

Reply error_reply(int status, std::string_view message) {
  return envelope({status, status < 500 ? "invalid_request_error" : "server_error", nullptr},
                  message);
}

}  // namespace baton::http
