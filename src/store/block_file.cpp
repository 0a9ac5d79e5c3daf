#include "store/block_file.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <random>

#include "base/fail.h"
#include "base/text.h"

namespace baton {
namespace {

constexpr std::string_view kBlockMagic = "BATONKV1";
/// The layer of the record that ends a file.
constexpr std::int32_t kEndOfBlock = -1;

/// Comes before each piece.
struct BlockRecord {
  std::int32_t layer = 0;
  std::int32_t cache = 0;
  std::uint64_t bytes = 0;
  std::uint64_t checksum_of_bytes = 0;
  /// Of the fields above, of the earlier records and of the file's name.
  std::uint64_t checksum = 0;

  std::uint64_t checksum_after(std::uint64_t earlier) const {
    return XXH3_64bits_withSeed(this, offsetof(BlockRecord, checksum), earlier);
  }
};
using RecordBytes = std::array<char, sizeof(BlockRecord)>;
static_assert(sizeof(BlockRecord) == 32 && std::endian::native == std::endian::little);

std::uint64_t checksum_of(std::string_view bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::string_view text_of(const BlockName::Digest& digest) { return {digest.data(), digest.size()}; }

std::filesystem::path unfinished_path(const std::filesystem::path& folder) {
  std::random_device entropy;
  return folder / fmt::format("{:08x}{:08x}{}", entropy(), entropy(), kUnfinishedEnding);
}

}  // namespace

std::string file_name(const BlockName& name) {
  return fmt::format("{}-{:02}-{}", text_of(name.parent), name.tokens, text_of(name.digest));
}

std::optional<BlockName> parse_file_name(std::string_view text) {
  BlockName name;
  const std::size_t digits = name.digest.size();
  if (text.size() != (2 * digits) + 4) return std::nullopt;
  text.copy(name.parent.data(), digits);
  text.copy(name.digest.data(), digits, digits + 4);
  name.tokens = static_cast<int>(parse_integer(text.substr(digits + 1, 2)).value_or(-1));
  const bool is_sound = name.tokens >= 0 && name.tokens <= kBlockTokens && file_name(name) == text;
  return is_sound ? std::optional(name) : std::nullopt;
}

BlockWriter::BlockWriter(const std::filesystem::path& folder, const BlockName& name)
    : target_(folder / file_name(name)),
      file_(File::create_private(unfinished_path(folder))),
      checksum_(checksum_of(file_name(name))) {
  file_.lock();
}

BlockWriter::~BlockWriter() {
  std::error_code already_renamed;
  std::filesystem::remove(file_.path(), already_renamed);
}

void BlockWriter::add_record(std::int32_t layer, std::int32_t cache, std::string_view bytes) {
  if (file_.size() == 0) file_.append(kBlockMagic);
  BlockRecord record{layer, cache, bytes.size(), checksum_of(bytes)};
  checksum_ = record.checksum = record.checksum_after(checksum_);
  file_.append(std::bit_cast<RecordBytes>(record));
  file_.append(bytes);
}

void BlockWriter::add(const KvPiece& piece) { add_record(piece.layer, piece.cache, *piece.bytes); }

std::uint64_t BlockWriter::finish() {
  add_record(kEndOfBlock, 0, "");
  // Without waiting for the disk: after a power cut, the checksums tell.
  std::filesystem::rename(file_.path(), target_);
  return file_.size();
}

BlockReader::BlockReader(const std::filesystem::path& folder, const BlockName& name)
    : file_(File::open(folder / file_name(name))),
      size_(file_.size()),
      offset_(kBlockMagic.size()),
      checksum_(checksum_of(file_name(name))) {
  std::string magic(kBlockMagic.size(), '\0');
  file_.read(0, magic);
  expect(magic == kBlockMagic);
}

void BlockReader::expect(bool holds) const {
  if (!holds) fail(ErrorKind::kUnavailable, "{} is damaged", file_.path().string());
}

std::optional<KvPiece> BlockReader::next(std::span<const LayerRange> skipped) {
  while (true) {
    RecordBytes raw_record{};
    file_.read(offset_, raw_record);
    const auto record = std::bit_cast<BlockRecord>(raw_record);
    const std::uint64_t start = offset_ + sizeof record;
    checksum_ = record.checksum_after(checksum_);
    expect(record.checksum == checksum_ && start <= size_ && record.bytes <= size_ - start);
    offset_ = start + record.bytes;
    if (record.layer == kEndOfBlock) return std::nullopt;
    if (std::ranges::any_of(skipped,
                            [&](LayerRange layers) { return layers.contains(record.layer); }))
      continue;
    auto bytes = std::make_shared<std::string>(record.bytes, '\0');
    file_.read(start, *bytes);
    expect(checksum_of(*bytes) == record.checksum_of_bytes);
    return KvPiece{record.layer, record.cache, std::move(bytes)};
  }
}

}  // namespace baton
