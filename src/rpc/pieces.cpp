#include "rpc/pieces.h"

#include <algorithm>

#include "base/fail.h"

namespace baton {

bool is_digest(std::string_view text) {
  return text.size() == Piece::kDigestLength &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::filesystem::path layer_folder(const std::filesystem::path& cache_dir) {
  return cache_dir / "layers" / "v1";
}

void Manifest::check() const {
  std::uint64_t end = header.size();
  bool is_sound = end <= size;
  for (const Piece& piece : pieces) {
    is_sound = is_sound && piece.offset >= end && piece.offset < size && piece.bytes > 0 &&
               piece.bytes <= std::min(Piece::kMaxBytes, size - piece.offset) &&
               is_digest(piece.digest);
    end = piece.offset + piece.bytes;
  }
  if (!is_sound) fail(ErrorKind::kInvalidArgument, "the list of the layers' pieces is malformed");
}

}  // namespace baton
