#include "http/origins.h"

#include <algorithm>
#include <array>
#include <regex>

#include "base/fail.h"
#include "base/text.h"

namespace baton::http {
namespace {

/// Browsers give these to no page; one that is opened from a file has the origin `null`.
constexpr auto kDesktopOrigins = std::to_array<std::string_view>(
    {"app://*", "file://*", "capacitor://*", "tauri://*", "http://tauri.localhost",
     "https://tauri.localhost", "vscode-file://*", "vscode-webview://*"});

constexpr auto kLocalDomains =
    std::to_array<std::string_view>({".localhost", ".local", ".internal", ".home.arpa"});

bool origin_matches(std::string_view origin, std::string_view pattern) {
  if (!pattern.ends_with('*')) return origin == pattern;
  pattern.remove_suffix(1);
  // With any port goes the default one, which is not written.
  return origin.starts_with(pattern) ||
         (pattern.ends_with(':') && origin == pattern.substr(0, pattern.size() - 1));
}

}  // namespace

std::string origin_pattern(std::string_view text) {
  constexpr std::size_t kMaxOriginLength = 300;
  static const std::regex kForm(
      R"(\*|null|[a-z][a-z0-9+.-]*://(\*|([a-z0-9_.-]+|\[[0-9a-f:.]+\])(:(\*|[0-9]+))?))");
  std::string pattern = lower_case(text);
  if (pattern.ends_with('/')) pattern.pop_back();
  if (pattern.size() > kMaxOriginLength || !std::regex_match(pattern, kForm)) {
    fail(ErrorKind::kInvalidArgument,
         "'{}' is not an origin; write https://app.example.com, http://localhost:* or *", text);
  }
  if ((pattern.starts_with("http:") && pattern.ends_with(":80")) ||
      (pattern.starts_with("https:") && pattern.ends_with(":443"))) {
    pattern.resize(pattern.rfind(':'));
  }
  return pattern;
}

bool is_allowed_origin(std::string_view origin, std::span<const std::string> patterns) {
  const auto matches = [lower = lower_case(origin)](std::string_view pattern) {
    return origin_matches(lower, pattern);
  };
  return std::ranges::any_of(patterns, matches) || std::ranges::any_of(kDesktopOrigins, matches);
}

bool is_origin_of(std::string_view origin, std::string_view host) {
  const std::string page = lower_case(origin);
  // Either scheme, since a proxy may have ended TLS.
  return page == "http://" + lower_case(host) || page == "https://" + lower_case(host);
}

bool is_beyond_public_dns(std::string_view host) {
  if (host.starts_with('[')) return true;
  const std::string name = lower_case(host.substr(0, host.find(':')));
  return name.find('.') == std::string::npos ||
         name.find_first_not_of("0123456789.") == std::string::npos ||
         std::ranges::any_of(kLocalDomains, [&](auto domain) { return name.ends_with(domain); });
}

}  // namespace baton::http
