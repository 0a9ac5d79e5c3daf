#include "base/composite_source.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace baton {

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
    const std::uint64_t from = range->source_offset + (at - range->offset);
    range->source->read(from, take(range->offset + range->bytes));
  }
  std::ranges::fill(take(end), '\0');
}

}  // namespace baton
