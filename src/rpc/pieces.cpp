#include "rpc/pieces.h"

#include <algorithm>

#include "base/fail.h"

namespace baton {

void Manifest::check() const {
  std::uint64_t end = header.size();
  bool is_sound = end <= size;
  for (const Piece& piece : pieces) {
    is_sound = is_sound && piece.offset >= end && piece.offset < size && piece.bytes > 0 &&
               piece.bytes <= std::min(Piece::kMaxBytes, size - piece.offset) &&
               piece.digest.size() == Piece::kDigestLength &&
               piece.digest.find_first_not_of("0123456789abcdef") == std::string::npos;
    end = piece.offset + piece.bytes;
  }
  if (!is_sound) fail(ErrorKind::kInvalidArgument, "the list of the layers' pieces is malformed");
}

}  // namespace baton
