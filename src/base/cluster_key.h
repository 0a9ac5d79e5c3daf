#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace baton {

/// The one secret of a cluster: a private key and a certificate that it has signed itself. Every
/// machine presents that certificate, and trusts no other.
struct ClusterKey {
  /// The name in every such certificate. No host's name or address is in it.
  static constexpr const char* kName = "cluster.baton.invalid";

  /// Both in PEM.
  std::string private_key;
  std::string certificate;

  static ClusterKey generate();
  /// Throws `kInvalidArgument` unless the file holds a sound key.
  static ClusterKey read(const std::filesystem::path& path);
  /// Nothing for an empty path.
  static std::optional<ClusterKey> read_if_given(const std::filesystem::path& path);
  /// Throws `kInvalidArgument` for an empty path.
  static void require_for_joining(const std::filesystem::path& path);

  /// Creates a file that only its owner can read. Throws if the path is taken.
  void write(const std::filesystem::path& path) const;
};

}  // namespace baton
