#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/types.h"

namespace baton {

/// Each stage's layers, the head last: at the `cuts` given, or evenly if there are none. Throws
/// `kInvalidArgument` unless every stage gets a layer.
std::vector<LayerRange> place_layers(int layers, int workers, std::span<const int> cuts);

struct StageMemory {
  std::uint64_t free_bytes = 0;
  std::uint64_t weight_bytes = 0;
  double kv_bytes_per_token = 0;
};

/// The largest KV pool, up to `most` tokens, that takes no more than half of what the weights
/// leave free on any stage. Where memory is short it is still large enough to be of use.
int fitting_context(std::span<const StageMemory> stages, int most);

}  // namespace baton
