#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/composite_source.h"
#include "worker/layer_cache.h"

namespace baton {

/// A worker's way of getting pieces from the head.
struct PieceSupply {
  /// Asks for the pieces with those numbers.
  std::function<void(std::span<const std::uint32_t>)> ask;
  /// Waits for the next of those that were asked for.
  std::function<std::string()> take;
  /// Throws once the slice is no longer wanted. It is called between pieces.
  std::function<void()> check = [] {};
};

/// A slice on a worker. Pieces come from its cache, and else from the head, checked against their
/// digests. For one thread.
class FetchedSlice final : public ByteSource {
 public:
  /// Fetches what the cache lacks and has room for. The rest is fetched when it is read, since the
  /// slice must not be in memory twice.
  FetchedSlice(Manifest manifest, LayerCache& cache, PieceSupply supply);

  std::uint64_t size() const override { return manifest_.size; }
  void read(std::uint64_t offset, std::span<char> out) const override { whole_.read(offset, out); }

 private:
  /// The pieces, as if each lay at its number times `Piece::kMaxBytes`.
  class Pieces final : public ByteSource {
   public:
    Pieces(std::span<const Piece> pieces, LayerCache& cache, PieceSupply supply);
    std::uint64_t size() const override { return pieces_.size() * Piece::kMaxBytes; }
    void read(std::uint64_t offset, std::span<char> out) const override;

   private:
    std::string take(std::uint32_t number) const;

    std::span<const Piece> pieces_;
    LayerCache& cache_;
    PieceSupply supply_;
    std::vector<bool> is_cached_;
    /// The last piece that was fetched to be read, and its number. Each buffered read of the header
    /// spills over into the first.
    mutable std::string latest_;
    mutable std::optional<std::uint32_t> latest_number_;
  };

  Manifest manifest_;
  Pieces pieces_;
  CompositeSource whole_;
};

}  // namespace baton
