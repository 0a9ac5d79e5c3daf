#pragma once

#include <cstdint>
#include <filesystem>
#include <set>

#include "schedule/kv_store.h"

namespace baton {

/// What the store's folder holds, of any model. The files are all that there is to know, so several
/// processes can share the folder, and anyone can empty it at any time.
struct BlockInventory {
  std::set<BlockName> names;
  /// With the files that are being written.
  std::uint64_t bytes = 0;
};

/// Makes the folder if need be, for its owner alone. Throws if that fails.
void make_block_folder(const std::filesystem::path& folder);

/// Clears away what dead processes have left and, if the rest takes more than `room`, the blocks
/// that are worth least. A file counts as at least `least_bytes`.
///
/// First go the tails within conversations, while they take over a quarter of the room. Then the
/// conversation that was used longest ago loses blocks from its end, so what stays can be restored.
BlockInventory trim_block_folder(const std::filesystem::path& folder, std::uint64_t room,
                                 std::uint64_t least_bytes);

}  // namespace baton
