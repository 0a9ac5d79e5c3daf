#pragma once

#include <chrono>
#include <deque>
#include <vector>

#include "stage/step.h"

namespace baton {

struct PaceLimits {
  int stages = 1;
  /// The most rows in a step.
  int step_rows = 0;
  /// The credit: the most rows in all the steps in flight. At least `step_rows`.
  int rows_in_flight = 0;
  /// The sizes of a prompt's chunks, the last repeating. Empty: they adapt.
  std::vector<int> chunks;
};

/// Learns how fast the stages and links are from the steps that come back, and so decides how
/// many steps to keep in flight and how large a chunk of prompt to put in one.
class Pacer {
 public:
  struct Prefill {
    /// All the tokens that the prompts being computed had to compute when they were admitted.
    int tokens = 0;
    /// How many chunks the oldest of them has had.
    int chunks_sent = 0;
    /// Other requests are decoding, and wait for every chunk.
    bool delays_others = false;
  };

  explicit Pacer(PaceLimits limits) : limits_(std::move(limits)) {}

  const PaceLimits& limits() const { return limits_; }

  /// `trip` is the time from the step's submission to its return.
  void observe(const Step& step, std::chrono::nanoseconds trip);

  int steps_in_flight() const;
  int chunk_rows(const Prefill& prefill) const;

 private:
  using Seconds = std::chrono::duration<double>;

  PaceLimits limits_;
  // Of the slowest stage, as moving averages; 0 until measured.
  /// What a step of a few rows takes, which is the time to read the weights.
  Seconds small_step_{};
  /// What each row of a large step takes.
  Seconds row_{};
  /// What the latest steps took, whatever their size.
  Seconds step_{};
  /// The time that the latest steps spent between stages.
  std::deque<Seconds> transits_;
};

}  // namespace baton
