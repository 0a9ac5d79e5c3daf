#include "schedule/pacer.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

/// Below this a chunk's cost is mostly that of reading the weights, on any machine.
constexpr int kSmallestChunk = 16;
/// How long one stage may keep decoding requests waiting for a chunk.
constexpr std::chrono::milliseconds kLongestStall{200};
/// With n chunks, s stages gain at most sn/(n+s-1). This many for each further stage loses 6%.
constexpr int kChunksPerStage = 16;
constexpr int kMostStepsInTransit = 16;
constexpr int kSmallestWindow = 4;
constexpr int kLargestWindow = 32;
/// A draft token costs more than a prompt's row does: it has logits, and is sampled.
constexpr double kDraftRows = 1.25;

template <typename Duration>
void blend(Duration& average, Duration sample) {
  average = average == Duration::zero() ? sample : (0.75 * average) + (0.25 * sample);
}

}  // namespace

void Pacer::observe(const Step& step, std::chrono::nanoseconds trip) {
  if (step.rows.empty() || step.is_partial || step.is_blank) return;
  Seconds slowest{};
  Seconds everywhere{};
  for (const StageTime& time : step.times) {
    slowest = std::max<Seconds>(slowest, time.rows);
    everywhere += time.rows;
    trip -= time.waiting + time.ops + time.rows;
  }
  const int rows = static_cast<int>(step.rows.size());
  if (rows <= 4) {
    blend(small_step_, slowest);
    blend(small_step_everywhere_, everywhere);
  }
  if (rows >= kSmallestChunk) {
    blend(row_, slowest / rows);
    blend(row_everywhere_, everywhere / rows);
  }
  blend(step_, slowest);
  transits_.emplace_back(trip);
  if (transits_.size() > 64) transits_.pop_front();
}

/// The shortest transit is the links' latency. Longer ones queued behind other steps, and sending
/// more would only lengthen that queue.
Seconds Pacer::latency() const {
  return transits_.empty() ? Seconds() : std::max(Seconds(), std::ranges::min(transits_));
}

double Pacer::steps_in_transit() const {
  return step_ > Seconds::zero() ? std::min<double>(latency() / step_, kMostStepsInTransit) : 0;
}

int Pacer::steps_in_flight() const {
  // One step more than fills the ring, so that the first stage never waits for the last.
  return limits_.stages == 1 ? 1 : std::max(limits_.depth, filling_steps()) + 1;
}

int Pacer::filling_steps() const {
  return limits_.stages + static_cast<int>(std::lround(steps_in_transit()));
}

Seconds Pacer::row_everywhere() const {
  // Until it is measured, as on a slow CPU.
  return row_everywhere_ > Seconds::zero() ? row_everywhere_ : small_step_everywhere_ / 4;
}

Seconds Pacer::trip(int group) const {
  return latency() + std::max(small_step_everywhere_, group * row_everywhere());
}

int Pacer::window() const {
  if (limits_.window > 0) return limits_.window;
  if (row_ == Seconds::zero()) return kSmallestWindow;
  // Large enough that reading the weights is not most of its cost, and that few fill the links.
  const double rows = std::max(2 * small_step_, latency() / 4) / row_;
  return static_cast<int>(std::clamp<double>(rows, kSmallestWindow, kLargestWindow));
}

int Pacer::depth() const { return limits_.depth > 0 ? limits_.depth : filling_steps(); }

double Pacer::least_chance(int group) const {
  if (limits_.window > 0) return 0;
  if (row_everywhere() == Seconds::zero()) return 1;
  return kDraftRows * group * row_everywhere() / trip(group);
}

double Pacer::least_chance_alone() const {
  if (limits_.window > 0) return 0;
  return small_step_ > Seconds::zero() ? small_step_ / trip(1) : 1;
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
