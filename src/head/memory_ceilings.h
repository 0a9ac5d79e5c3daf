#pragma once

#include <map>

#include "head/layout.h"

namespace baton {

struct StageOutOfMemory : OutOfMemory {
  StageOutOfMemory(const OutOfMemory& cause, std::size_t place)
      : OutOfMemory(cause), stage(place) {}
  /// Its place in the plan.
  std::size_t stage;
};

/// What is known of machines that have less memory than they offer. A worker's ceiling lasts as
/// long as its process.
class MemoryCeilings {
 public:
  /// `stage` did not get its memory. `unused` is what other models had left of its machine's.
  void lower(const Layout& layout, const PlannedStage& stage, const Capacity& unused, bool on_gpu);
  /// Lowers what the layout's machines offer.
  void apply(Layout& layout) const;

 private:
  /// By the worker's instance, or 0 for the head.
  std::map<std::uint64_t, Capacity> ceilings_;
};

}  // namespace baton
