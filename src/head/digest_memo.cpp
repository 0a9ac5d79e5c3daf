#include "head/digest_memo.h"

#include <fstream>
#include <set>

#include "base/fail.h"
#include "base/sha256.h"

namespace baton {

namespace {

constexpr std::size_t kSealLength = 8;

/// A line is "offset bytes digest seal". The seal shows whether the rest is as it was written.
std::string sealed(const std::string& text) {
  return fmt::format("{} {}", text, sha256(text).substr(0, kSealLength));
}

}  // namespace

DigestMemo::Known DigestMemo::read(const File& file) const {
  Known known{folder_ / sha256(file.identity()).substr(0, 32)};
  std::ifstream lines(known.path);
  for (std::string line; std::getline(lines, line);) {
    if (line.size() < Piece::kDigestLength + kSealLength + 2) continue;
    const std::string text = line.substr(0, line.size() - kSealLength - 1);
    if (sealed(text) != line) continue;
    known.digests[text.substr(0, text.size() - Piece::kDigestLength - 1)] =
        text.substr(text.size() - Piece::kDigestLength);
  }
  return known;
}

std::vector<std::string> DigestMemo::digests_of(
    std::span<const std::filesystem::path> files) const {
  std::set<std::string> digests;
  for (const std::filesystem::path& path : files) {
    for (const auto& [place, digest] : read(File::open(path)).digests) digests.insert(digest);
  }
  return {digests.begin(), digests.end()};
}

void DigestMemo::forget(std::span<const std::filesystem::path> files) const {
  for (const std::filesystem::path& path : files)
    std::filesystem::remove(read(File::open(path)).path);
}

std::optional<std::vector<Manifest>> DigestMemo::list(
    const ModelFile& model, std::span<const CompositeSource* const> slices,
    const std::function<bool(const Progress&)>& on_progress) {
  std::map<const ByteSource*, Known> files;
  for (const StoredTensor& tensor : model.tensors()) {
    if (!files.contains(tensor.file)) files[tensor.file] = read(*tensor.file);
  }
  for (const Adapter& adapter : model.adapters()) {
    if (!adapter.pairs.empty()) files[adapter.pairs[0].a->file] = read(*adapter.pairs[0].a->file);
  }
  struct Unknown {
    std::size_t manifest;
    std::size_t piece;
    const Known* file;
    std::string key;
  };
  std::vector<Manifest> manifests;
  std::vector<Unknown> unknown;
  Progress progress{"Hashing the workers' layers"};
  for (const CompositeSource* slice : slices) {
    std::vector<Piece>& pieces =
        manifests.emplace_back(Manifest{slice->header(), slice->size()}).pieces;
    for (const CompositeSource::Range& range : slice->ranges()) {
      Known& file = files.at(range.source);
      for (std::uint64_t at = 0; at < range.bytes; at += Piece::kMaxBytes) {
        const std::uint64_t bytes = std::min(Piece::kMaxBytes, range.bytes - at);
        std::string key = fmt::format("{} {}", range.source_offset + at, bytes);
        if (!range.runs.empty()) key += fmt::format("@{}/{}", range.source_offset, range.stride);
        for (const Extent& run : range.runs) key += fmt::format(",{}+{}", run.begin, run.count);
        pieces.push_back({range.offset + at, bytes, file.digests[key]});
        if (!pieces.back().digest.empty()) continue;
        unknown.push_back({manifests.size() - 1, pieces.size() - 1, &file, key});
        progress.total_bytes += bytes;
      }
    }
  }

  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  std::string bytes;
  for (const Unknown& one : unknown) {
    Piece& piece = manifests[one.manifest].pieces[one.piece];
    bytes.resize(piece.bytes);
    slices[one.manifest]->read(piece.offset, bytes);
    piece.digest = sha256(bytes);
    // A line starts with its break, so that one cut short does not spoil the next.
    std::ofstream(one.file->path, std::ios::app) << '\n' + sealed(one.key + ' ' + piece.digest);
    progress.done_bytes += piece.bytes;
    if (on_progress && !on_progress(progress)) return std::nullopt;
  }
  return manifests;
}

}  // namespace baton
