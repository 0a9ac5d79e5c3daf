#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "base/address.h"
#include "base/cluster_key.h"

namespace baton {

/// Lets one machine fetch the cluster key from a head. Whoever has that key can make one, since the
/// secret is an HMAC under it; the head only has to remember which tokens it has taken.
struct JoinToken {
  Address head;
  /// The start of the SHA-256 of the cluster's certificate.
  std::string fingerprint;
  /// Random bytes that tell tokens apart.
  std::string id;
  std::chrono::sys_seconds expires_at;
  std::string secret;

  static JoinToken make(const Address& head, const ClusterKey& key,
                        std::chrono::sys_seconds expires_at);
  /// Throws `kInvalidArgument` for text that is no token, or has been changed by accident.
  static JoinToken parse(std::string_view text);
  /// One word that needs no quotes.
  std::string to_string() const;

  /// `certificate` is in PEM.
  bool names(std::string_view certificate) const;
  bool was_made_with(const ClusterKey& key) const;
};

}  // namespace baton
