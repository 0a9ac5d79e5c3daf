#include "store/block_folder.h"

#include <algorithm>
#include <map>
#include <vector>

#include "base/fail.h"
#include "store/block_file.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

struct FoundBlock {
  BlockName name;
  std::uint64_t bytes = 0;
  /// Only the last block that a request saves or restores has that time.
  fs::file_time_type used;
  bool is_removed = false;
};

bool is_abandoned(const fs::path& unfinished) try {
  return File::open(unfinished).try_lock();
} catch (const Error&) {
  // Its writer has just finished it.
  return false;
}

class Trimmer {
 public:
  Trimmer(fs::path folder, std::uint64_t least_bytes) : folder_(std::move(folder)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
      std::error_code gone;
      const std::uint64_t bytes = std::max<std::uint64_t>(entry.file_size(gone), least_bytes);
      if (gone) continue;
      if (const std::optional<BlockName> name = parse_file_name(entry.path().filename().string())) {
        blocks_.push_back({*name, bytes, entry.last_write_time(gone)});
      } else if (entry.path().extension() != kUnfinishedEnding ||
                 (is_abandoned(entry.path()) && fs::remove(entry.path(), gone))) {
        continue;
      }
      bytes_ += bytes;
    }
    std::ranges::sort(blocks_, {}, &FoundBlock::used);
    for (FoundBlock& block : blocks_) {
      ++children_[block.name.parent];
      if (!block.name.is_tail()) full_[block.name.digest] = &block;
    }
  }

  void remove_interior_tails(std::uint64_t room) {
    std::set<BlockName::Digest> continued;
    for (const auto& [digest, block] : full_) continued.insert(block->name.parent);
    std::vector<FoundBlock*> interior;
    std::uint64_t taken = 0;
    for (FoundBlock& block : blocks_) {
      if (!block.name.is_tail() || !continued.contains(block.name.parent)) continue;
      interior.push_back(&block);
      taken += block.bytes;
    }
    for (FoundBlock* block : interior) {
      if (bytes_ <= room || taken <= room / 4) return;
      taken -= block->bytes;
      remove(*block);
    }
  }

  void remove_oldest_ends(std::uint64_t room) {
    std::multimap<fs::file_time_type, FoundBlock*> ends;
    for (FoundBlock& block : blocks_) {
      if (!block.is_removed && children_[block.name.digest] == 0) ends.emplace(block.used, &block);
    }
    while (bytes_ > room && !ends.empty()) {
      FoundBlock* const parent = remove(*ends.extract(ends.begin()).mapped());
      if (parent != nullptr && children_[parent->name.digest] == 0)
        ends.emplace(parent->used, parent);
    }
  }

  BlockInventory rest() const {
    BlockInventory inventory{.bytes = bytes_};
    for (const FoundBlock& block : blocks_) {
      if (!block.is_removed) inventory.names.insert(block.name);
    }
    return inventory;
  }

 private:
  /// Returns the block before it, if that is there.
  FoundBlock* remove(FoundBlock& block) {
    std::error_code gone;
    fs::remove(folder_ / file_name(block.name), gone);
    block.is_removed = true;
    bytes_ -= block.bytes;
    --children_[block.name.parent];
    const auto parent = full_.find(block.name.parent);
    if (parent == full_.end() || parent->second->is_removed) return nullptr;
    parent->second->used = std::max(parent->second->used, block.used);
    return parent->second;
  }

  const fs::path folder_;
  /// The oldest first.
  std::vector<FoundBlock> blocks_;
  std::uint64_t bytes_ = 0;
  std::map<BlockName::Digest, FoundBlock*> full_;
  std::map<BlockName::Digest, int> children_;
};

}  // namespace

void make_block_folder(const fs::path& folder) {
  for (const fs::path& one : {folder.parent_path(), folder}) {
    if (fs::create_directories(one)) fs::permissions(one, fs::perms::owner_all);
  }
}

BlockInventory trim_block_folder(const fs::path& folder, std::uint64_t room,
                                 std::uint64_t least_bytes) {
  Trimmer trimmer(folder, least_bytes);
  trimmer.remove_interior_tails(room);
  trimmer.remove_oldest_ends(room);
  return trimmer.rest();
}

}  // namespace baton
