#include "schedule/placement.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.h"

namespace baton {

std::vector<LayerRange> place_layers(int layers, int workers, std::span<const int> cuts,
                                     int period) {
  const int shares = layers / period;
  if (workers >= shares) {
    fail(ErrorKind::kInvalidArgument,
         "the model has {} layers, too few for {} workers and the head; use at most {} workers",
         layers, workers, shares - 1);
  }
  if (!cuts.empty() && std::ssize(cuts) != workers) {
    fail(ErrorKind::kInvalidArgument, "the split needs one cut for each worker, but has {} for {}",
         cuts.size(), workers);
  }
  std::vector<LayerRange> ranges;
  int begin = 0;
  for (int stage = 0; stage <= workers; ++stage) {
    // Rounding up leaves the head, which also has the output layer, the smallest share.
    const int even =
        stage == workers ? layers : period * divide_up(shares * (stage + 1), workers + 1);
    const int end = stage < std::ssize(cuts) ? cuts[stage] : even;
    if (end > layers || end < begin + period || begin % period != 0) {
      fail(ErrorKind::kInvalidArgument,
           "the split {0} does not fit the model: cuts must rise in steps of {1}, from {1} to at "
           "most {2}",
           fmt::join(cuts, ","), period, (shares - 1) * period);
    }
    ranges.push_back({begin, end});
    begin = end;
  }
  return ranges;
}

PoolLimits plan_sequences(const SequenceNeeds& needs) {
  // Each id also costs a row of logits on the head, so there are not always as many as can be.
  std::uint64_t extra = std::min(std::max(64, 3 * needs.running), needs.most - needs.running);
  if (needs.state_bytes > 0) {
    extra =
        needs.caches || needs.copies ? std::min(extra, needs.budget_bytes / needs.state_bytes) : 0;
  }
  // An id is free only once its drop has been round the ring, so a few are kept in hand.
  const int count = static_cast<int>(extra);
  const int spare =
      needs.copies ? std::min(8, needs.caches ? count / 3 : count) : std::min(4, count / 4);
  const int idle = needs.caches ? count - spare : 0;
  return {.sequences = needs.running + idle + spare, .idle_sequences = idle, .copies = spare};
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
