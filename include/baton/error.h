#pragma once

#include <stdexcept>
#include <string>

namespace baton {

/// Why something failed. Later releases may add kinds.
enum class ErrorKind {
  kInvalidArgument,  ///< An option or a request is wrong.
  kContextLength,    ///< The prompt does not fit the context.
  kBadModel,         ///< The model is missing, broken or of a kind that cannot be used.
  kUnavailable,      ///< A worker, the network, a disk or a port cannot be used.
  kOverloaded,       ///< The queue is full; the same request may succeed later.
  kTimeout,          ///< The request's deadline passed.
  kInternal,         ///< A fault of Baton or llama.cpp.
  kDenied,           ///< The application's hook turned the request down.
  kNotFound,         ///< No model has that name.
};

/// The one exception type of the API. `what()` names the cause, for a person to read.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace baton
