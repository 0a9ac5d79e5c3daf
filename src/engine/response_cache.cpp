#include "engine/response_cache.h"

namespace baton {

void ResponseCache::serve(Job& job, bool must_queue) {
  // A request for no tokens is there to fill the prefix cache.
  if (!job.keys() || job.wants_no_tokens() || job.is_scoring()) return;
  const CacheKeys& keys = *job.keys();
  const Clock::time_point began = job.recorder().now();
  if (const std::vector<Token>& earlier = outputs_.find(keys.output); !earlier.empty()) {
    job.start_from_memory(CacheHit::kReplay, began);
    job.replay(earlier);
  } else if (const std::vector<float>& logits = logits_.find(keys.prompt);
             !logits.empty() && !must_queue) {
    job.start_from_memory(CacheHit::kFirstToken, began);
    job.advance(logits);
  }
  job.recorder().looked_up(began);
}

void ResponseCache::remember_logits(const Job& job, std::span<const float> logits) {
  if (const auto& keys = job.keys()) logits_.store(keys->prompt, {logits.begin(), logits.end()});
}

void ResponseCache::remember_output(const Job& job) {
  const auto& keys = job.keys();
  if (!keys || keys->output.empty() || !job.is_quick_to_replay()) return;
  if (job.output().size() > outputs_.find(keys->output).size())
    outputs_.store(keys->output, job.output());
}

}  // namespace baton
