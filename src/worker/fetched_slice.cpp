#include "worker/fetched_slice.h"

#include <map>

#include "base/fail.h"
#include "base/sha256.h"

namespace baton {
namespace {

std::vector<CompositeSource::Range> patches_of(std::span<const Piece> pieces,
                                               const ByteSource& source) {
  std::vector<CompositeSource::Range> ranges;
  for (const Piece& piece : pieces)
    ranges.push_back({piece.offset, piece.bytes, &source, ranges.size() * Piece::kMaxBytes});
  return ranges;
}

}  // namespace

FetchedSlice::FetchedSlice(Manifest manifest, LayerCache& cache, PieceSupply supply)
    : manifest_(std::move(manifest)),
      pieces_(manifest_.pieces, cache, std::move(supply)),
      whole_(manifest_.header, patches_of(manifest_.pieces, pieces_), manifest_.size) {}

FetchedSlice::Pieces::Pieces(std::span<const Piece> pieces, LayerCache& cache, PieceSupply supply)
    : pieces_(pieces), cache_(cache), supply_(std::move(supply)) {
  std::map<std::string_view, bool> is_coming;
  std::vector<std::uint32_t> wanted;
  for (std::uint32_t number = 0; number < pieces.size(); ++number) {
    const Piece& piece = pieces[number];
    if (!is_coming.contains(piece.digest)) {
      supply_.check();
      const bool is_held = cache.holds(piece);
      is_coming[piece.digest] = is_held || cache.has_room_for(piece);
      if (!is_held && cache.has_room_for(piece)) wanted.push_back(number);
    }
    is_cached_.push_back(is_coming[piece.digest]);
  }
  if (!wanted.empty()) supply_.ask(wanted);
  for (const std::uint32_t number : wanted) cache.store(pieces[number], take(number));
}

std::string FetchedSlice::Pieces::take(std::uint32_t number) const {
  std::string bytes = supply_.take();
  if (bytes.size() != pieces_[number].bytes || sha256(bytes) != pieces_[number].digest) {
    fail(ErrorKind::kUnavailable,
         "a piece of the layers does not match its digest; if the model's file has just changed, "
         "start again");
  }
  return bytes;
}

void FetchedSlice::Pieces::read(std::uint64_t offset, std::span<char> out) const {
  const auto number = static_cast<std::uint32_t>(offset / Piece::kMaxBytes);
  supply_.check();
  offset %= Piece::kMaxBytes;
  if (is_cached_[number] && cache_.read(pieces_[number], offset, out)) return;
  if (latest_number_ != number) {
    supply_.ask({&number, 1});
    latest_ = take(number);
    latest_number_ = number;
  }
  latest_.copy(out.data(), out.size(), offset);
}

}  // namespace baton
