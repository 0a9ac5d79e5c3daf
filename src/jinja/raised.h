#pragma once

#include <string>

#include "baton/error.h"

namespace baton::jinja {

/// What a template's own `raise_exception(message)` throws. `what()` is exactly the message.
class Raised : public Error {
 public:
  explicit Raised(const std::string& message) : Error(ErrorKind::kInvalidArgument, message) {}
};

}  // namespace baton::jinja
