#include "engine/check_options.h"

#include <algorithm>

#include "base/address.h"
#include "base/cluster_key.h"
#include "base/fail.h"
#include "engine/speculation/proposers.h"
#include "stage/device.h"
#include "stage/groups/division_checker.h"
#include "stage/limits.h"

namespace baton {

void check_options(const EngineOptions& options) {
  check_range("the context size", options.context_tokens, 0, StageLimits::kMaxContextTokens);
  check_range("the number of parallel requests", options.parallel, 1, StageLimits::kMaxSequences);
  check_range("the queue's length", options.queue.value_or(0), 0, 4096);
  check_range("the number of tokens in a step", options.step_tokens, 1, StageLimits::kMaxStepRows);
  check_range("the stage timeout in milliseconds", options.stage_timeout.count(), 100, 86'400'000);
  if (options.worker_wait != std::chrono::milliseconds::max())
    check_range("the wait for workers in milliseconds", options.worker_wait.count(), 0, 86'400'000);
  check_range("the recovery wait in milliseconds", options.recovery_wait.count(), 0, 86'400'000);
  if (!options.cluster_key.empty()) ClusterKey::read(options.cluster_key);
  for (const int size : options.chunk_tokens)
    check_range("a chunk's size", size, 1, options.step_tokens);
  if (options.admission_timeout) {
    check_range("the admission timeout in milliseconds", options.admission_timeout->count(), 10,
                86'400'000);
  }
  check_range("the link delay in microseconds", options.link_delay.count(), 0, 10'000'000);
  if (const double speed = options.link_megabits_per_second; speed != 0 && !(speed >= 0.01)) {
    fail(ErrorKind::kInvalidArgument, "a link's speed must be 0 or at least 0.01 Mbit/s, not {}",
         speed);
  }
  check_range("the speculation window", options.speculation.window, 0, 63);
  check_range("the speculation depth", options.speculation.depth, 0, 32);
  if (const auto& timeout = options.speculation.source_timeout) {
    check_range("the proposal source's timeout in milliseconds", timeout->count(), 1, 60'000);
  }
  check_range("the least tokens of an image", options.images.least_tokens, 0, 1 << 16);
  if (const int most = options.images.most_tokens; most != 0) {
    check_range("the most tokens of an image", most, std::max(1, options.images.least_tokens),
                1 << 16);
  }
  for (const auto* files : {&options.changes.adapters, &options.changes.control_vectors}) {
    for (const ScaledFile& file : *files)
      check_range("an adapter's scale", file.scale, -1000, 1000);
  }
  check_groups(options.groups);
  check_speculation(options.speculation);
  cache_type(options.cache_type_k);
  cache_type(options.cache_type_v);
  check_compute(options.compute);
  for (const std::string& worker : options.workers) Address::parse(worker);
}

}  // namespace baton
