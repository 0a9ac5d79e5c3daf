#include "schedule/sequences.h"

#include <algorithm>

namespace baton {

KvPoolLimits plan_sequences(const SequenceNeeds& needs) {
  // Each id also costs a row of logits on the head, so there are not always as many as can be.
  std::uint64_t extra = std::min(std::max(64, 3 * needs.running), needs.most - needs.running);
  if (needs.state_bytes > 0) {
    // One long stream may take the whole budget, but a conversation must outlive its request.
    const std::uint64_t affordable =
        std::max<std::uint64_t>(needs.budget_bytes / needs.state_bytes, needs.has_streams ? 3 : 0);
    extra = needs.caches || needs.copies ? std::min(extra, affordable) : 0;
  }
  // An id is free only once its drop has been round the ring, so a few are kept in hand.
  const int count = static_cast<int>(extra);
  const int spare =
      needs.copies ? std::min(8, needs.caches ? count / 3 : count) : std::min(4, count / 4);
  const int idle = needs.caches ? count - spare : 0;
  return {.sequences = needs.running + idle + spare, .idle_sequences = idle, .copies = spare};
}

}  // namespace baton
