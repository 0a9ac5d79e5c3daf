#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/types.h"
#include "schedule/kv_pool.h"

namespace baton {

/// Each stage's layers, the head last: at the `cuts` given, or evenly if there are none. Throws
/// `kInvalidArgument` unless every cut is a multiple of `period`, and every stage gets that many.
std::vector<LayerRange> place_layers(int layers, int workers, std::span<const int> cuts,
                                     int period = 1);

struct SequenceNeeds {
  int running = 0;
  bool caches = false;
  /// Guesses are undone through copies of a sequence.
  bool copies = false;
  /// What each id costs on a recurrent model, and what those beyond `running` may cost together.
  std::uint64_t state_bytes = 0;
  std::uint64_t budget_bytes = 0;
  /// The most that there may be.
  int most = 256;
};

/// How many sequence ids the stages need.
PoolLimits plan_sequences(const SequenceNeeds& needs);

struct StageMemory {
  std::uint64_t free_bytes = 0;
  std::uint64_t weight_bytes = 0;
  double kv_bytes_per_token = 0;
};

/// The largest KV pool, up to `most` tokens, that takes no more than half of what the weights
/// leave free on any stage. Where memory is short it is still large enough to be of use.
int fitting_context(std::span<const StageMemory> stages, int most);

}  // namespace baton
