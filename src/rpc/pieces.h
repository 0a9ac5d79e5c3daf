#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/composite_source.h"
#include "baton/options.h"
#include "model/model_file.h"

namespace baton {

/// A tensor, or a part of one. It is the unit of transfer, and of a worker's cache.
struct Piece {
  static constexpr std::uint64_t kMaxBytes = 4 << 20;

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

/// Remembers the digests of a model's pieces for as long as its files do not change. If they
/// cannot be stored, they are only computed again.
class DigestMemo {
 public:
  explicit DigestMemo(const std::filesystem::path& cache_dir)
      : folder_(cache_dir / "digests" / "v1") {}

  /// A manifest for each of the model's `slices`.
  std::vector<Manifest> list(const ModelFile& model, std::span<const CompositeSource* const> slices,
                             const ProgressCallback& on_progress);

 private:
  /// One file's digests, by "offset bytes".
  struct Known {
    std::filesystem::path path;
    std::map<std::string, std::string> digests;
  };

  Known read(const File& file) const;

  std::filesystem::path folder_;
};

}  // namespace baton
