#pragma once

#include <chrono>
#include <deque>
#include <vector>

#include "schedule/step.h"

namespace baton {

struct PaceLimits {
  int stages = 1;
  /// The most rows in a step.
  int step_rows = 0;
  /// The credit: the most rows in all the steps in flight. At least `step_rows`.
  int rows_in_flight = 0;
  /// The sizes of a prompt's chunks, the last repeating. Empty: they adapt.
  std::vector<int> chunks;
  /// As in `SpeculationOptions`.
  int window = 0;
  int depth = 0;
};

using Seconds = std::chrono::duration<double>;

/// Learns how fast the stages and links are from the steps that come back, and so decides how
/// many steps to keep in flight and how large a chunk of prompt or a window of draft tokens to put
/// in one.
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

  /// What a row of a prompt takes at the slowest stage; 0 until measured.
  Seconds row_time() const { return row_; }
  /// What all the links together add to a trip.
  Seconds latency() const;
  /// What a step with one row for each of `group` requests takes to come back, if it waits nowhere.
  Seconds trip(int group) const;
  /// The most draft tokens of one request in a step, and the most such steps in flight.
  int window() const;
  int depth() const;
  /// How likely a draft token must be to pay for its row, in a step with `group` requests. A right
  /// one saves one of them a trip, and any delays them all.
  double least_chance(int group) const;
  /// The same for a draft token that needs a step of its own.
  double least_chance_alone() const;

 private:
  double steps_in_transit() const;
  int filling_steps() const;
  Seconds row_everywhere() const;

  PaceLimits limits_;
  // Of the slowest stage, as moving averages; 0 until measured.
  /// What a step of a few rows takes, which is the time to read the weights.
  Seconds small_step_{};
  /// What each row of a large step takes.
  Seconds row_{};
  /// What the latest steps took, whatever their size.
  Seconds step_{};
  // Of all stages together.
  Seconds small_step_everywhere_{};
  Seconds row_everywhere_{};
  /// The time that the latest steps spent between stages.
  std::deque<Seconds> transits_;
};

}  // namespace baton
