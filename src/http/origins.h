#pragma once

#include <span>
#include <string>
#include <string_view>

namespace baton::http {

/// An entry of `--cors-origins`, spelled as browsers spell it: `*`, `scheme://*`,
/// `scheme://host:*` or one origin. Throws `kInvalidArgument` for anything else.
std::string origin_pattern(std::string_view text);

/// True if a pattern matches, or if only a desktop app can have this origin.
bool is_allowed_origin(std::string_view origin, std::span<const std::string> patterns);

/// True if this is the origin of a page that was loaded from `host`, a Host header.
bool is_origin_of(std::string_view origin, std::string_view host);

/// True for a Host header whose name no stranger can own: an address, or a name of the local
/// network.
bool is_beyond_public_dns(std::string_view host);

}  // namespace baton::http
