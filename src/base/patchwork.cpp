#include "base/patchwork.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace baton {

void Patchwork::read(std::uint64_t offset, std::span<char> out) const {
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
  auto patch = std::ranges::partition_point(
      patches_, [&](const Patch& earlier) { return earlier.offset + earlier.bytes <= at; });
  for (; patch != patches_.end() && patch->offset < end; ++patch) {
    std::ranges::fill(take(patch->offset), '\0');
    const std::uint64_t from = patch->source_offset + (at - patch->offset);
    patch->source->read(from, take(patch->offset + patch->bytes));
  }
  std::ranges::fill(take(end), '\0');
}

}  // namespace baton
