#pragma once

#include <map>

#include "head/layout.h"
#include "head/unreachable_pairs.h"

namespace baton {

/// Measures machines and links, each worker's process once. For one thread at a time.
class SpeedMeter {
 public:
  /// With `afresh`, no stored speeds are taken. The other arguments must outlive the meter.
  SpeedMeter(const EngineOptions& options, bool afresh, const UnreachablePairs& unreachable)
      : options_(options), afresh_(afresh), unreachable_(unreachable) {}

  /// Fills in the speeds of the layout's machines. Throws `WorkerLost`.
  void measure(Layout& layout);
  /// Only the links from the head, which is quick. Unless it `may_wait`, only those that are known.
  void measure_links(Layout& layout, bool may_wait);

 private:
  struct Measured {
    std::uint64_t instance = 0;
    Speed cpu;
    Speed gpu;
    LinkSpeed from_head;
    /// The same as `from_head`, unless a group's own link has been tried.
    std::optional<LinkSpeed> in_group = LinkSpeed();
  };

  void note_links(Layout& layout, std::size_t worker);

  const EngineOptions& options_;
  const bool afresh_;
  const UnreachablePairs& unreachable_;
  std::optional<Capacity> own_;
  std::map<Address, Measured> measured_;
  std::map<std::pair<Address, Address>, LinkSpeed> links_;
};

}  // namespace baton
