#pragma once

// The KV store holds the whole model's pieces, so that any plan can restore what another has saved.
// A group's leader therefore joins what the members save, and divides what they load.

#include <ggml.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "stage/groups/division.h"

namespace baton {

/// The layout of the pieces of one cache that is divided.
struct PieceFormat {
  const CacheShares* shares = nullptr;
  ggml_type type = GGML_TYPE_F16;
  /// All the cells' first values come first, then their second, and so on.
  bool is_transposed = false;
};

/// One member's part of a whole piece. Both functions throw `kInvalidArgument` for a wrong size.
std::string narrow_piece(const PieceFormat& format, std::string_view whole, int rank);

/// The whole piece, from each member's.
std::string widen_piece(const PieceFormat& format, std::span<const std::string_view> parts);

}  // namespace baton
