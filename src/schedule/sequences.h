#pragma once

#include <cstdint>

#include "schedule/kv_pool.h"

namespace baton {

struct SequenceNeeds {
  int running = 0;
  bool caches = false;
  /// Draft tokens are undone through copies of a sequence.
  bool copies = false;
  /// What each id costs on a recurrent model, and what those beyond `running` may cost together.
  std::uint64_t state_bytes = 0;
  std::uint64_t budget_bytes = 0;
  /// The most that there may be.
  int most = 256;
  /// Each id has a whole KV cache of its own, which `state_bytes` counts.
  bool has_streams = false;
};

/// How many sequence ids the stages need.
KvPoolLimits plan_sequences(const SequenceNeeds& needs);

}  // namespace baton
