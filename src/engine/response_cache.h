#pragma once

#include <span>

#include "base/lru_cache.h"
#include "engine/job.h"

namespace baton {

/// What the head remembers in order to answer without the ring: the logits after recent prompts,
/// and the output of recent deterministic requests.
class ResponseCache {
 public:
  /// Takes a new job as far as memory allows, which may be to its end. One that `must_queue` gets
  /// no first token: its stream would begin, and could no longer be refused with a status.
  void serve(Job& job, bool must_queue);

  /// Call with the logits for the job's first token.
  void remember_logits(const Job& job, std::span<const float> logits);
  /// Call when the job has ended, however it did.
  void remember_output(const Job& job);

 private:
  LruCache<float> logits_{std::size_t{32} << 20, 256};
  LruCache<Token> outputs_{std::size_t{16} << 20, 1024};
};

}  // namespace baton
