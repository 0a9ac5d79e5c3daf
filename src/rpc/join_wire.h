#pragma once

// The first bytes of each connection to a head's joining port. They say who is to be TLS's client,
// and hold no secret.

#include <optional>
#include <string>
#include <string_view>

#include "base/socket.h"

namespace baton {

struct Preamble {
  enum class Purpose : char {
    /// The head sends its certificate, for a caller that knows only the fingerprint. Then as below.
    kEnroll = 'E',
    /// The caller calls the head's service.
    kCall = 'C',
    /// The head has asked for this connection, and calls the worker's service over it.
    kCallBack = 'B',
  };

  Purpose purpose = Purpose::kCall;
  /// Random. Whoever has drawn it tells the other over TLS.
  std::uint64_t number = 0;

  static constexpr std::string_view kTitle = "baton join 1\n";
  static constexpr std::size_t kBytes = kTitle.size() + 1 + sizeof(std::uint64_t);

  static std::optional<Preamble> parse(std::string_view bytes);
  std::string serialize() const;
};

/// The head's answer to `kEnroll` has this size: its certificate in PEM, and then zeros.
inline constexpr std::size_t kCertificateFrameBytes = 2048;

/// Connects, and sends the preamble. Throws `kUnavailable`.
Socket dial_head(const Address& head, const Preamble& preamble, const std::stop_token& stop);

}  // namespace baton
