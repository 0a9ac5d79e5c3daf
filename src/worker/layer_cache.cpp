#include "worker/layer_cache.h"

#include <xxhash.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <random>
#include <vector>

#include "base/fail.h"
#include "base/log.h"
#include "base/text.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kClaimEnding = ".claim";
constexpr std::string_view kPartEnding = ".part";
/// The disk is never filled beyond this.
constexpr std::uint64_t kDiskToSpare = 256 << 20;
constexpr std::size_t kChecksumBytes = sizeof(XXH64_hash_t);

/// Follows a piece's bytes in its file. SHA-256 is too slow to find damage at every start.
std::string checksum(const Piece& piece, std::span<const char> bytes) {
  const XXH64_hash_t sum = XXH3_64bits_withSeed(
      bytes.data(), bytes.size(), XXH3_64bits(piece.digest.data(), piece.digest.size()));
  return {reinterpret_cast<const char*>(&sum), sizeof sum};
}

struct Inventory {
  struct Entry {
    std::uint64_t bytes = 0;
    fs::file_time_type used;
  };

  std::map<std::string, Entry> entries;
  /// The sizes of the pieces that live processes hold or are about to store.
  std::map<std::string, std::uint64_t> claimed;
};

/// Also clears away what dead processes have left.
Inventory take_inventory(const fs::path& folder) {
  Inventory found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    std::error_code gone;
    const fs::path& path = entry.path();
    if (path.extension() == kClaimEnding) {
      std::ifstream lines(path);
      if (File::append_to(path).try_lock()) {
        fs::remove(fs::path(path).replace_extension(kPartEnding), gone);
        fs::remove(path, gone);
        continue;
      }
      std::string digest;
      for (std::uint64_t bytes = 0; lines >> digest >> bytes;) found.claimed[digest] = bytes;
    } else if (!path.has_extension() && path.filename() != "lock") {
      const Inventory::Entry held{entry.file_size(gone), entry.last_write_time(gone)};
      if (entry.is_regular_file(gone)) found.entries[path.filename()] = held;
    }
  }
  return found;
}

/// Removes unclaimed entries until they take no more than `room`.
void evict(const fs::path& folder, const Inventory& inventory, std::uint64_t room) {
  std::vector<std::pair<fs::file_time_type, std::string>> idle;
  for (const auto& [digest, entry] : inventory.entries) {
    if (!inventory.claimed.contains(digest)) idle.emplace_back(entry.used, digest);
  }
  std::ranges::sort(idle, std::greater());
  std::uint64_t kept = 0;
  for (const auto& [used, digest] : idle) {
    kept += inventory.entries.at(digest).bytes;
    if (kept > room) fs::remove(folder / digest);
  }
}

}  // namespace

LayerCache::LayerCache(const fs::path& cache_dir, std::uint64_t limit,
                       std::span<const Piece> pieces)
    : folder_(layer_folder(cache_dir)) {
  std::random_device entropy;
  id_ = fmt::format("{:08x}{:08x}", entropy(), entropy());
  try {
    claim(limit, pieces);
  } catch (const std::exception& error) {
    give_up(error);
  }
}

LayerCache::~LayerCache() {
  std::error_code ignored;
  if (claim_file_) fs::remove(claim_file_->path(), ignored);
}

void LayerCache::claim(std::uint64_t limit, std::span<const Piece> pieces) {
  const File lock = File::append_to(folder_ / "lock");
  lock.lock();
  Inventory inventory = take_inventory(folder_);
  std::uint64_t on_disk = fs::space(folder_).available;
  for (const auto& [digest, entry] : inventory.entries) on_disk += entry.bytes;
  std::uint64_t room = std::min(limit, on_disk - std::min(on_disk, kDiskToSpare));
  for (const auto& [digest, bytes] : inventory.claimed) room -= std::min(room, bytes);

  // What is here already comes first, so that a cache that is too small does not churn.
  std::string lines;
  std::uint64_t left_out = 0;
  for (const bool is_here : {true, false}) {
    for (const Piece& piece : pieces) {
      if (inventory.entries.contains(piece.digest) != is_here || has_room_for(piece)) continue;
      const std::uint64_t bytes = piece.bytes + kChecksumBytes;
      const std::string line = fmt::format("{} {}\n", piece.digest, bytes);
      const std::uint64_t needed =
          line.size() + (inventory.claimed.contains(piece.digest) ? 0 : bytes);
      if (needed > room) {
        left_out += piece.bytes;
        continue;
      }
      room -= needed;
      lines += line;
      inventory.claimed[piece.digest] = bytes;
      claimed_.insert(piece.digest);
    }
  }
  evict(folder_, inventory, room);
  const File& own =
      claim_file_.emplace(File::append_to(folder_ / (id_ + std::string(kClaimEnding))));
  own.lock();
  own.append(lines);
  if (left_out > 0) {
    log::warning(
        "the layer cache has no room for {}, which every start will fetch; see --cache-size",
        format_bytes(left_out));
  }
}

void LayerCache::give_up(const std::exception& error) {
  log::warning("going on without storing layers: {}", error.what());
  claimed_.clear();
}

bool LayerCache::holds(const Piece& piece) const {
  std::error_code ignored;
  const fs::path path = folder_ / piece.digest;
  if (!fs::exists(path, ignored)) return false;
  std::string bytes(piece.bytes + kChecksumBytes, '\0');
  if (!read(piece, 0, bytes) ||
      !bytes.ends_with(checksum(piece, std::span(bytes).first(piece.bytes)))) {
    log::warning("{} is damaged, and is fetched again", path.string());
    fs::remove(path, ignored);
    return false;
  }
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return true;
}

bool LayerCache::read(const Piece& piece, std::uint64_t offset, std::span<char> out) const {
  try {
    File::open(folder_ / piece.digest).read(offset, out);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void LayerCache::store(const Piece& piece, std::span<const char> bytes) {
  if (!has_room_for(piece)) return;
  const fs::path part = folder_ / (id_ + std::string(kPartEnding));
  try {
    const File file = File::append_to(part);
    file.append(bytes);
    file.append(checksum(piece, bytes));
    // Without waiting for the disk: after a power cut, the checksum tells.
    fs::rename(part, folder_ / piece.digest);
  } catch (const std::exception& error) {
    std::error_code ignored;
    fs::remove(part, ignored);
    give_up(error);
  }
}

}  // namespace baton
