#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>

#include "base/capacity.h"
#include "base/types.h"

namespace baton {

/// Sends so many bytes, and gives the time until a short answer came. Nothing if none did.
using TimeEcho = std::function<std::optional<Clock::duration>(std::size_t bytes)>;

/// A link's speed from the quickest of a few echoes of one byte and of a few large ones, since the
/// first of each size pays for setting up. Nothing if one goes unanswered.
struct LinkTrial {
  int small_echoes = 0;
  int large_echoes = 0;
  std::size_t large_bytes = 0;

  std::optional<LinkSpeed> run(const TimeEcho& echo) const {
    Clock::duration small = Clock::duration::max();
    Clock::duration large = small;
    for (int i = 0; i < small_echoes + large_echoes; ++i) {
      const bool is_small = i < small_echoes;
      const std::optional<Clock::duration> time = echo(is_small ? 1 : large_bytes);
      if (!time) return std::nullopt;
      Clock::duration& best = is_small ? small : large;
      best = std::min(best, *time);
    }
    return LinkSpeed{in_seconds(small) / 2,
                     static_cast<double>(large_bytes) / std::max(in_seconds(large - small), 1e-6)};
  }
};

}  // namespace baton
