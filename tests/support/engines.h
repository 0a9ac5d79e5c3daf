#pragma once

#include <string>

#include "baton/engine.h"
#include "baton/worker.h"
#include "support/testing.h"

namespace baton {

inline const std::filesystem::path kCacheDir = std::filesystem::path(BATON_ZOO_DIR) / "cache";

inline WorkerOptions loopback_worker() {
  return {.listen = "127.0.0.1:0", .compute = {.threads = 1}, .cache_dir = kCacheDir};
}

/// Two workers on loopback, for a ring of three stages.
class TwoWorkers {
 public:
  std::vector<std::string> addresses() const { return {first_.address(), second_.address()}; }

 private:
  Worker first_{loopback_worker()};
  Worker second_{loopback_worker()};
};

/// The whole of a zoo model, on one thread, and without speculation or a KV store.
inline EngineOptions plain_engine(const std::string& model) {
  return {.model = {.source = zoo_model(model), .cache_dir = kCacheDir},
          .compute = {.threads = 1},
          .context_tokens = 1024,
          .parallel = 4,
          .checkpoint_bytes = 100 << 20,
          .speculation = {.mode = SpeculationMode::kOff},
          .kv_store = {.most_bytes = 0}};
}

/// Of three kinds, one is greedy, one has penalties, and one a grammar. A narrow choice of tokens
/// lets every proposer be right at times.
inline Request predictable_request(std::size_t kind, std::vector<Token> prompt, int max_tokens) {
  Request request{.prompt = std::move(prompt), .max_tokens = max_tokens, .ignore_eos = true};
  request.sampling = {.temperature = kind == 0 ? 0.0F : 1.5F,
                      .top_p = 1,
                      .min_p = 0,
                      .repeat_penalty = kind == 1 ? 1.01F : 1,
                      .seed = 7};
  for (const char letter : {'a', 'b', 'c'}) request.sampling.logit_bias[5 + letter] = 30;
  if (kind == 2) request.grammar = R"(root ::= ([abc]{3} "-")+)";
  return request;
}

}  // namespace baton
