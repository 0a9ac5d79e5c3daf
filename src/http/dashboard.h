#pragma once

#include <span>
#include <string_view>

namespace baton::http {

/// One of the files in web/, which are built in.
struct DashboardFile {
  /// A regular expression.
  const char* path;
  const char* content_type;
  std::string_view text;
};

std::span<const DashboardFile> dashboard_files();

/// The page can run no script but its own, and can reach nothing but this server.
inline constexpr const char* kDashboardPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

}  // namespace baton::http
