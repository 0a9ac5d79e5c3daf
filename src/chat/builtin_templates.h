#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace baton {

/// The template of a model that has none.
std::string_view chatml_template();

/// The Jinja source for one of llama.cpp's built-in templates, such as "llama3".
std::optional<std::string> builtin_template(const std::string& name);

}  // namespace baton
