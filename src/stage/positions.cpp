#include "stage/positions.h"

#include <algorithm>

namespace baton {
namespace {

int longer_side(const MediaSpan& grid) {
  return std::max(grid.columns, divide_up(grid.rows, grid.columns));
}

}  // namespace

int Positions::of(SequenceId sequence, int place) const {
  int position = place;
  for (const MediaSpan& grid : grids_[raw(sequence)]) {
    if (grid.end() <= place) position -= grid.rows - longer_side(grid);
  }
  return position;
}

int Positions::last(SequenceId sequence, int length) const {
  const std::vector<MediaSpan>& grids = grids_[raw(sequence)];
  // The cache knows all of a grid's cells by the position at which it starts.
  const auto grid = std::ranges::find(grids, length, &MediaSpan::end);
  return grid != grids.end() ? of(sequence, grid->start) : of(sequence, length) - 1;
}

std::vector<std::int32_t> Positions::of(const Step& step, bool has_axes) const {
  const std::size_t count = step.rows.size();
  std::vector<std::int32_t> positions(step.media && has_axes ? 4 * count : count);
  for (std::size_t i = 0; i < count; ++i) {
    const Row& row = step.rows[i];
    if (!step.media || step.media->columns == 0) {
      for (std::size_t at = i; at < positions.size(); at += count)
        positions[at] = of(row.sequence, raw(row.position));
      continue;
    }
    const int first = of(row.sequence, step.media->start);
    const int within = raw(row.position) - step.media->start;
    positions[i] = first;
    positions[count + i] = first + (within / step.media->columns);
    positions[(2 * count) + i] = first + (within % step.media->columns);
  }
  return positions;
}

void Positions::cut(SequenceId sequence, int length) {
  std::erase_if(grids_[raw(sequence)], [&](const MediaSpan& grid) { return grid.end() > length; });
}

void Positions::follow(const CacheOp& op) {
  if (op.copies()) grids_[raw(op.sequence)] = grids_[raw(op.source)];
  if (op.kind != CacheOp::Kind::kCopy)
    cut(op.sequence, op.kind == CacheOp::Kind::kDrop ? 0 : op.length);
}

void Positions::follow(const Step& step) {
  if (!step.media || step.media->columns == 0) return;
  const Row& last_row = step.rows.back();
  if (raw(last_row.position) + 1 < step.media->end()) return;
  cut(last_row.sequence, step.media->start);
  grids_[raw(last_row.sequence)].push_back(*step.media);
}

}  // namespace baton
