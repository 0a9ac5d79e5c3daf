#include "schedule/placement.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"

namespace baton {

std::vector<LayerRange> place_layers(int layers, int workers, std::span<const int> cuts) {
  if (workers >= layers) {
    fail(ErrorKind::kInvalidArgument,
         "the model has {} layers, too few for {} workers and the head; use at most {} workers",
         layers, workers, layers - 1);
  }
  if (!cuts.empty() && std::ssize(cuts) != workers) {
    fail(ErrorKind::kInvalidArgument, "the split needs one cut for each worker, but has {} for {}",
         cuts.size(), workers);
  }
  std::vector<LayerRange> ranges;
  int begin = 0;
  for (int stage = 0; stage <= workers; ++stage) {
    // Rounding up leaves the head, which also has the output layer, the smallest share.
    const int even = divide_up(layers * (stage + 1), workers + 1);
    const int end = stage < std::ssize(cuts) ? cuts[stage] : even;
    if (end <= begin) {
      fail(ErrorKind::kInvalidArgument,
           "the split {} leaves a stage no layers; its cuts must rise, from 1 to at most {}",
           fmt::join(cuts, ","), layers - 1);
    }
    ranges.push_back({begin, end});
    begin = end;
  }
  return ranges;
}

int fitting_context(std::span<const StageMemory> stages, int most) {
  constexpr int kLeast = 2048;
  constexpr int kGranule = 256;
  double tokens = most;
  for (const StageMemory& stage : stages) {
    const std::uint64_t spare = stage.free_bytes - std::min(stage.free_bytes, stage.weight_bytes);
    if (stage.kv_bytes_per_token > 0) {
      tokens = std::min(tokens, static_cast<double>(spare) / 2 / stage.kv_bytes_per_token);
    }
  }
  if (tokens >= most) return most;
  return std::min(most, std::max(kLeast, static_cast<int>(tokens) / kGranule * kGranule));
}

}  // namespace baton
