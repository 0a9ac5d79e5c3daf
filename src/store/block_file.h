#pragma once

// One block of the KV store as a file. docs/kv-store.md has the format.

#include <filesystem>
#include <optional>
#include <string>

#include "base/file.h"
#include "schedule/kv_store.h"

namespace baton {

std::string file_name(const BlockName& name);
/// Nothing if it is not a block's.
std::optional<BlockName> parse_file_name(std::string_view text);

/// A file that is being written has this extension, and its writer holds its lock.
inline constexpr std::string_view kUnfinishedEnding = ".part";

/// Failures throw an `Error`. The block appears whole or not at all.
class BlockWriter {
 public:
  BlockWriter(const std::filesystem::path& folder, const BlockName& name);
  ~BlockWriter();
  BlockWriter(const BlockWriter&) = delete;
  BlockWriter& operator=(const BlockWriter&) = delete;

  void add(const KvPiece& piece);
  /// Returns the file's size.
  std::uint64_t finish();

 private:
  void add_record(std::int32_t layer, std::int32_t cache, std::string_view bytes);

  std::filesystem::path target_;
  File file_;
  std::uint64_t checksum_;
};

/// Throws an `Error` at the first sign that the file is not as it was written.
class BlockReader {
 public:
  BlockReader(const std::filesystem::path& folder, const BlockName& name);

  /// The next piece that is not of a `skipped` layer. Nothing at the end.
  std::optional<KvPiece> next(std::span<const LayerRange> skipped);

 private:
  void expect(bool holds) const;

  File file_;
  std::uint64_t size_;
  std::uint64_t offset_ = 0;
  std::uint64_t checksum_;
};

}  // namespace baton
