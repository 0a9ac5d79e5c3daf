#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct addrinfo;
struct sockaddr;

namespace baton {

struct Address {
  /// A name, or an IPv4 or IPv6 address without brackets.
  std::string host;
  int port = 0;

  /// Reads `host:port` or `[v6]:port`, or throws.
  static Address parse(std::string_view text);

  /// In numbers. A link-local address loses its interface.
  static Address of(const sockaddr& place, unsigned size);

  std::string to_string() const;

  using Entries = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;
  /// The system's list for TCP. Throws if the host is unknown.
  Entries look_up() const;

  /// True if the host is an address, and not a name.
  bool is_numeric() const;
  /// The numeric addresses that the host stands for, in order. Throws if there is none.
  std::vector<Address> resolve() const;

  /// For a host that means every interface, this machine's first address beyond loopback.
  Address as_others_see_it() const;

  /// True if every address that the host resolves to is a loopback address.
  bool is_loopback() const;

  /// Throws the system's reason, with `remedy`, if nothing could listen here. The HTTP and gRPC
  /// libraries only say that they failed.
  void check_free(std::string_view remedy) const;

  auto operator<=>(const Address&) const = default;
};

}  // namespace baton
