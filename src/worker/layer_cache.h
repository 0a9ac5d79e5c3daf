#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "base/file.h"
#include "rpc/pieces.h"

namespace baton {

/// One slice's use of a worker's cache of pieces, which several processes may share. While it
/// lives, its pieces are not evicted. Nothing here throws: a piece that cannot be stored or read
/// is simply not there.
class LayerCache {
 public:
  /// Makes room for as many of `pieces` as `limit` and the disk allow, by evicting the least
  /// recently used of those that nobody uses.
  LayerCache(const std::filesystem::path& cache_dir, std::uint64_t limit,
             std::span<const Piece> pieces);
  ~LayerCache();
  LayerCache(const LayerCache&) = delete;
  LayerCache& operator=(const LayerCache&) = delete;

  /// Reads all of the piece. False if it is absent or damaged.
  bool holds(const Piece& piece) const;
  /// Reads a part of a piece that it holds.
  bool read(const Piece& piece, std::uint64_t offset, std::span<char> out) const;

  bool has_room_for(const Piece& piece) const { return claimed_.contains(piece.digest); }
  /// Keeps `bytes`, which have the piece's digest, if there is room.
  void store(const Piece& piece, std::span<const char> bytes);

 private:
  void claim(std::uint64_t limit, std::span<const Piece> pieces);
  void give_up(const std::exception& error);

  std::filesystem::path folder_;
  /// Names the claim's file, and the file that a piece is written to before it gets its own name.
  std::string id_;
  /// Lists the claimed pieces, and is locked to show that the claim is alive.
  std::optional<File> claim_file_;
  std::set<std::string> claimed_;
};

}  // namespace baton
