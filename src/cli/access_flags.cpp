#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "base/text_file.h"
#include "base/types.h"
#include "cli/serve_flags.h"
#include "http/origins.h"

namespace baton::cli {
namespace {

constexpr std::string_view kUnsendableKey =
    "the key has a character that is not plain ASCII, such as a curly quote, which clients cannot "
    "send";

bool is_sendable(std::string_view key) {
  return std::ranges::all_of(key, [](char c) { return c >= ' ' && c <= '~'; });
}

void add_key(const std::string& key, std::vector<std::string>& keys) {
  // An empty key is likely an unset shell variable, and would leave the server open.
  if (key.empty())
    fail(ErrorKind::kInvalidArgument, "the key is empty; to need none, leave it out");
  if (!is_sendable(key)) fail(ErrorKind::kInvalidArgument, "{}", kUnsendableKey);
  keys.push_back(key);
}

void add_keys_of_file(const std::string& path, std::vector<std::string>& keys) {
  const std::size_t before = keys.size();
  int number = 0;
  for (const std::string& line : split_trimmed(read_edited_text(path), '\n')) {
    ++number;
    if (line.empty() || line.starts_with('#')) continue;
    if (!is_sendable(line))
      fail(ErrorKind::kInvalidArgument, "{}, line {}: {}", path, number, kUnsendableKey);
    keys.push_back(line);
  }
  if (keys.size() == before)
    fail(ErrorKind::kInvalidArgument, "{} holds no key; write one on each line", path);
}

}  // namespace

void add_access_flags(Flags& flags, AccessOptions& access) {
  flags
      .add_with(
          "--api-key", ValueKind::kList,
          [&access](const std::string& key) { add_key(key, access.api_keys); },
          "Keys, of which a request must have one (default: none is needed)")
      .secret()
      .other_variable = "LLAMA_API_KEY";
  flags.add_with(
      "--api-key-file", ValueKind::kPath,
      [&access](const std::string& path) { add_keys_of_file(path, access.api_keys); },
      "More keys, one on each line");
  flags.add("--ssl-cert-file", access.certificate_file,
            "For HTTPS: a PEM certificate and its chain");
  flags.add("--ssl-key-file", access.private_key_file, "For HTTPS: its PEM key, not encrypted");
  flags.add_with(
      "--cors-origins", ValueKind::kList,
      [&access](const std::string& text) {
        if (!text.empty()) access.cors_origins.push_back(http::origin_pattern(text));
      },
      "Web pages that may call the API, such as https://app.example.com, http://localhost:* or *");
  flags.add_size("--max-body-size", access.max_body_bytes, "The largest body of a request")
      .require([&access] { return access.max_body_bytes > 0; }, "must be above 0");
  flags.add("--max-connections", access.max_connections, 1, 100'000,
            "Connections at once; further ones are closed");
  flags
      .add_with(
          "-to,--timeout", ValueKind::kNumber,
          [&access](const std::string& text) {
            constexpr double kDay = 86400;
            const double seconds = to_number(text);
            access.stall_timeout = std::chrono::ceil<std::chrono::milliseconds>(
                std::chrono::duration<double>(seconds > 0 ? std::min(seconds, kDay) : kDay));
          },
          "Seconds that a client may stall while it sends or reads; 0 for the most, which is a day")
      .by_default(fmt::to_string(in_seconds(access.stall_timeout)));
  flags
      .add_seconds("--idle-timeout", access.idle_timeout,
                   "Seconds that a connection is kept between requests")
      .require([&access] { return access.idle_timeout.count() > 0; }, "must be above 0");
}

}  // namespace baton::cli
