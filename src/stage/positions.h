#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "schedule/step.h"

namespace baton {

/// From places in a sequence, which are what the head counts, to the positions that libllama
/// wants. They differ after a grid: it has a cell for each row, but takes only as many positions
/// as its longer side.
class Positions {
 public:
  explicit Positions(int sequences) : grids_(sequences) {}

  /// Not for a place within a grid.
  int of(SequenceId sequence, int place) const;
  /// The largest position in a sequence of that length.
  int last(SequenceId sequence, int length) const;
  /// One for each row; or, for media on a model that `has_axes`, four such lists in a row.
  std::vector<std::int32_t> of(const Step& step, bool has_axes) const;

  /// Call once the operation has been applied, or the step computed.
  void follow(const CacheOp& op);
  void follow(const Step& step);

 private:
  void cut(SequenceId sequence, int length);

  /// The whole ones in each sequence, in order.
  std::vector<std::vector<MediaSpan>> grids_;
};

}  // namespace baton
