#pragma once

#include <cstdint>
#include <filesystem>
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

/// Whether the text is a piece's digest, and so is safe as a file's name.
bool is_digest(std::string_view text);

/// Where a layer cache keeps its pieces.
std::filesystem::path layer_folder(const std::filesystem::path& cache_dir);

}  // namespace baton
