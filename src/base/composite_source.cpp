#include "base/composite_source.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace baton {
namespace {

/// Reads from `from` bytes into the range. Short runs come many with one read of the source.
void read_range(const CompositeSource::Range& range, std::uint64_t from, std::span<char> out) {
  constexpr std::uint64_t kWindowBytes = 256 << 10;
  if (range.runs.empty()) return range.source->read(range.source_offset + from, out);
  const auto kept = static_cast<std::uint64_t>(total_of(range.runs));
  std::string window;
  std::uint64_t window_start = 0;
  std::uint64_t skipped = from % kept;
  for (std::uint64_t start = range.source_offset + (from / kept * range.stride); !out.empty();
       start += range.stride) {
    for (const Extent& run : range.runs) {
      const std::uint64_t within = std::min<std::uint64_t>(skipped, run.count);
      const std::uint64_t place = start + run.begin + within;
      const std::span<char> part =
          out.first(std::min<std::uint64_t>(out.size(), run.count - within));
      skipped -= within;
      out = out.subspan(part.size());
      if (range.stride > kWindowBytes / 4 || part.empty()) {
        range.source->read(place, part);
        continue;
      }
      if (place + part.size() > window_start + window.size()) {
        window.resize(std::min(kWindowBytes, range.source->size() - place));
        range.source->read(window_start = place, window);
      }
      window.copy(part.data(), part.size(), place - window_start);
    }
  }
}

}  // namespace

void CompositeSource::read(std::uint64_t offset, std::span<char> out) const {
  const std::uint64_t end = offset + out.size();
  if (end > size_) fail(ErrorKind::kInternal, "read past the end of a slice");
  std::uint64_t at = offset;
  const auto take = [&](std::uint64_t until) {
    const std::uint64_t from = std::exchange(at, std::clamp(until, at, end));
    return out.subspan(from - offset, at - from);
  };
  if (at < header_.size()) {
    const std::span<char> part = take(header_.size());
    header_.copy(part.data(), part.size(), offset);
  }
  auto range = std::ranges::partition_point(
      ranges_, [&](const Range& earlier) { return earlier.offset + earlier.bytes <= at; });
  for (; range != ranges_.end() && range->offset < end; ++range) {
    std::ranges::fill(take(range->offset), '\0');
    const std::uint64_t from = at - range->offset;
    read_range(*range, from, take(range->offset + range->bytes));
  }
  std::ranges::fill(take(end), '\0');
}

}  // namespace baton
