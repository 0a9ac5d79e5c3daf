#include "base/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <memory>
#include <set>
#include <system_error>

#include "base/fail.h"
#include "base/text.h"

namespace baton {
namespace {

using Resolved = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Resolved look_up(const Address& address) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int status =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (status != 0) {
    fail(ErrorKind::kInvalidArgument, "cannot resolve the host '{}': {}", address.host,
         gai_strerror(status));
  }
  return {found, &freeaddrinfo};
}

bool is_loopback_entry(const addrinfo& entry) {
  if (entry.ai_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(entry.ai_addr);
    return ntohl(v4->sin_addr.s_addr) >> 24 == 127;
  }
  const auto* v6 = reinterpret_cast<const sockaddr_in6*>(entry.ai_addr);
  return entry.ai_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr);
}

/// 0, or the system's error number.
int try_bind(const addrinfo& entry) {
  const int probe = ::socket(entry.ai_family, SOCK_STREAM, 0);
  if (probe < 0) return errno;
  const int on = 1;
  ::setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const int error = ::bind(probe, entry.ai_addr, entry.ai_addrlen) == 0 ? 0 : errno;
  ::close(probe);
  return error;
}

}  // namespace

Address Address::parse(std::string_view text) {
  text = trim(text);
  const std::size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto allowed = [&](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || (bracketed && c == ':');
  };
  const std::int64_t port =
      colon == std::string_view::npos ? -1 : parse_integer(text.substr(colon + 1)).value_or(-1);
  if (host.empty() || !std::ranges::all_of(host, allowed) || port < 0 || port > 65535) {
    fail(ErrorKind::kInvalidArgument,
         "'{}' is not an address; write it as host:port, such as 127.0.0.1:9338", text);
  }
  return {std::string(host), static_cast<int>(port)};
}

std::string Address::to_string() const {
  if (host.find(':') != std::string::npos) return fmt::format("[{}]:{}", host, port);
  return fmt::format("{}:{}", host, port);
}

bool Address::is_numeric() const {
  in6_addr bytes{};
  return ::inet_pton(AF_INET, host.c_str(), &bytes) == 1 ||
         ::inet_pton(AF_INET6, host.c_str(), &bytes) == 1;
}

std::vector<Address> Address::resolve() const {
  const Resolved found = look_up(*this);
  std::set<Address> addresses;
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    ::getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                  NI_NUMERICHOST);
    // An address that names an interface, as in fe80::1%eth0, means nothing to another machine.
    if (const Address address{text.data(), port}; address.is_numeric()) addresses.insert(address);
  }
  if (addresses.empty())
    fail(ErrorKind::kInvalidArgument, "the host '{}' has only link-local addresses", host);
  return {addresses.begin(), addresses.end()};
}

bool Address::is_loopback() const {
  const Resolved found = look_up(*this);
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next) {
    if (!is_loopback_entry(*entry)) return false;
  }
  return true;
}

void Address::check_free(std::string_view remedy) const {
  const Resolved found = look_up(*this);
  int error = 0;
  bool any_free = false;
  for (const addrinfo* entry = found.get(); entry != nullptr && error != EADDRINUSE;
       entry = entry->ai_next) {
    error = try_bind(*entry);
    any_free = any_free || error == 0;
  }
  if (any_free && error != EADDRINUSE) return;
  fail(ErrorKind::kUnavailable, "cannot listen on {}: {}; {}", to_string(),
       std::generic_category().message(error), remedy);
}

}  // namespace baton
