#pragma once

#include <memory>
#include <string_view>

#include "jinja/ast.h"

namespace baton::jinja {

/// Throws `kInvalidArgument` with the line.
std::shared_ptr<const Program> parse(std::string_view source);

}  // namespace baton::jinja
