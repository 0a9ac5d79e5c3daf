#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace baton {

/// A tensor, or a part of one. It is the unit of transfer, and of a worker's cache.
struct Piece {
  static constexpr std::uint64_t kMaxBytes = 4 << 20;
  static constexpr std::size_t kDigestLength = 64;

  /// In its slice.
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  /// The SHA-256 of its bytes, in hexadecimal.
  std::string digest;
};

/// A slice without its weights.
struct Manifest {
  std::string header;
  std::uint64_t size = 0;
  std::vector<Piece> pieces;

  /// Throws `kInvalidArgument` unless the pieces lie in order within it, and are well formed.
  void check() const;
};

}  // namespace baton
