#include "schedule/pacer.h"

#include <algorithm>

namespace baton {
namespace {

/// Below this a chunk's cost is mostly that of reading the weights, on any machine.
constexpr int kSmallestChunk = 16;
/// How long one stage may keep decoding requests waiting for a chunk.
constexpr std::chrono::milliseconds kLongestStall{200};
/// With n chunks, s stages gain at most sn/(n+s-1). This many for each further stage loses 6%.
constexpr int kChunksPerStage = 16;
constexpr int kMostStepsInTransit = 16;

template <typename Duration>
void blend(Duration& average, Duration sample) {
  average = average == Duration::zero() ? sample : (0.75 * average) + (0.25 * sample);
}

}  // namespace

void Pacer::observe(const Step& step, std::chrono::nanoseconds trip) {
  if (step.rows.empty()) return;
  Seconds slowest{};
  for (const StageTime& time : step.times) {
    slowest = std::max<Seconds>(slowest, time.rows);
    trip -= time.waiting + time.ops + time.rows;
  }
  const int rows = static_cast<int>(step.rows.size());
  if (rows <= 4) blend(small_step_, slowest);
  if (rows >= kSmallestChunk) blend(row_, slowest / rows);
  blend(step_, slowest);
  transits_.emplace_back(trip);
  if (transits_.size() > 64) transits_.pop_front();
}

int Pacer::steps_in_flight() const {
  if (limits_.stages == 1) return 1;
  // The shortest transit is the links' latency. Longer ones queued behind other steps, and
  // sending more would only lengthen that queue.
  const double in_transit = step_ > Seconds::zero() ? std::ranges::min(transits_) / step_ : 0;
  // One more than fills the ring, so that the first stage never waits for the last.
  return limits_.stages + 1 +
         static_cast<int>(std::clamp<double>(in_transit, 0, kMostStepsInTransit));
}

int Pacer::chunk_rows(const Prefill& prefill) const {
  if (!limits_.chunks.empty()) {
    return limits_.chunks[std::min<std::size_t>(prefill.chunks_sent, limits_.chunks.size() - 1)];
  }
  const bool measured = row_ > Seconds::zero();
  double rows = limits_.step_rows;
  if (limits_.stages > 1) {
    rows =
        std::min<double>(rows, divide_up(prefill.tokens, kChunksPerStage * (limits_.stages - 1)));
  }
  if (prefill.delays_others) rows = std::min(rows, measured ? kLongestStall / row_ : 0);
  // On a GPU many rows take hardly longer than one, and small chunks would waste it.
  const double worthwhile = std::max<double>(kSmallestChunk, measured ? 3 * small_step_ / row_ : 0);
  return static_cast<int>(std::min<double>(std::max(rows, worthwhile), limits_.step_rows));
}

}  // namespace baton
