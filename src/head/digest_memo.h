#pragma once

#include <map>
#include <optional>
#include <span>

#include "base/composite_source.h"
#include "baton/options.h"
#include "model/model_file.h"
#include "rpc/pieces.h"

namespace baton {

/// Remembers the digests of a model's pieces for as long as its files do not change. If they
/// cannot be stored, they are only computed again.
class DigestMemo {
 public:
  explicit DigestMemo(const std::filesystem::path& cache_dir)
      : folder_(cache_dir / "digests" / "v1") {}

  /// A manifest for each of the model's `slices`. Nothing if `on_progress` returns false.
  std::optional<std::vector<Manifest>> list(
      const ModelFile& model, std::span<const CompositeSource* const> slices,
      const std::function<bool(const Progress&)>& on_progress);

  /// Those of the pieces of these files that have been sent to workers. `forget` drops them.
  std::vector<std::string> digests_of(std::span<const std::filesystem::path> files) const;
  void forget(std::span<const std::filesystem::path> files) const;

 private:
  /// One file's digests, by "offset bytes". For a piece of a share, the range's start, stride and
  /// runs follow the bytes.
  struct Known {
    std::filesystem::path path;
    std::map<std::string, std::string> digests;
  };

  Known read(const File& file) const;

  std::filesystem::path folder_;
};

}  // namespace baton
