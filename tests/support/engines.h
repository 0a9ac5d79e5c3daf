#pragma once

#include <string>

#include "baton/engine.h"
#include "cluster/worker.h"
#include "support/testing.h"

namespace baton {

inline const std::filesystem::path kCacheDir = std::filesystem::path(BATON_ZOO_DIR) / "cache";

/// Two workers on loopback, for a ring of three stages.
class TwoWorkers {
 public:
  std::vector<std::string> addresses() const { return {first_.address(), second_.address()}; }

 private:
  WorkerOptions options_{
      .listen = "127.0.0.1:0", .compute = {.threads = 1}, .cache_dir = kCacheDir};
  Worker first_{options_};
  Worker second_{options_};
};

/// The whole of a zoo model, on one thread and without speculation.
inline EngineOptions plain_engine(const std::string& model) {
  return {.model = {.source = zoo_model(model), .cache_dir = kCacheDir},
          .compute = {.threads = 1},
          .context_tokens = 1024,
          .parallel = 4,
          .checkpoint_bytes = 100 << 20,
          .speculation = {.mode = SpeculationMode::kOff}};
}

}  // namespace baton
