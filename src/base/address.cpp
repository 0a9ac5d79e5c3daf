#include "base/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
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
#include "base/machine.h"
#include "base/text.h"

namespace baton {
namespace {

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

Address Address::of(const sockaddr& place, unsigned size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  ::getnameinfo(&place, size, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
  std::string_view text = host.data();
  // As an IPv6 socket sees an IPv4 caller.
  if (text.starts_with("::ffff:") && contains(text, ".")) text.remove_prefix(text.rfind(':') + 1);
  return {std::string(text.substr(0, text.find('%'))),
          static_cast<int>(parse_integer(port.data()).value_or(0))};
}

Address::Entries Address::look_up() const {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (status != 0) {
    fail(ErrorKind::kInvalidArgument, "cannot resolve the host '{}': {}", host,
         gai_strerror(status));
  }
  return {found, &freeaddrinfo};
}

Address Address::as_others_see_it() const {
  if (host != "0.0.0.0" && host != "::") return *this;
  ifaddrs* first = nullptr;
  ::getifaddrs(&first);
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> interfaces(first, &freeifaddrs);
  for (const ifaddrs* one = first; one != nullptr; one = one->ifa_next) {
    if (one->ifa_addr != nullptr && one->ifa_addr->sa_family == AF_INET &&
        (one->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP) {
      return {of(*one->ifa_addr, sizeof(sockaddr_in)).host, port};
    }
  }
  return {host_name(), port};
}

bool Address::is_numeric() const {
  in6_addr bytes{};
  return ::inet_pton(AF_INET, host.c_str(), &bytes) == 1 ||
         ::inet_pton(AF_INET6, host.c_str(), &bytes) == 1;
}

std::vector<Address> Address::resolve() const {
  const Entries found = look_up();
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
  const Entries found = look_up();
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next) {
    if (!is_loopback_entry(*entry)) return false;
  }
  return true;
}

void Address::check_free(std::string_view remedy) const {
  const Entries found = look_up();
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
