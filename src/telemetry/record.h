#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/types.h"
#include "baton/observers.h"

namespace baton {

struct Interval {
  Clock::time_point begin;
  Clock::time_point end;
};

struct StepRecord {
  struct Stage {
    std::chrono::nanoseconds waiting{};
    std::chrono::nanoseconds computing{};
  };

  /// From its submission to its return.
  Interval trip;
  std::vector<Stage> stages;
};

/// All that is known of a request that has ended. It holds no text but ids and an error's message.
struct Record {
  /// The receipt's `prompt_tokens` are there only if somebody wants receipts.
  Receipt receipt;
  std::optional<Error> error;
  int prompt_length = 0;
  std::optional<int> max_tokens;
  float temperature = 0;
  float top_p = 0;

  std::optional<Preparation> preparation;
  /// What the receipt's times count from.
  Clock::time_point start;
  /// The search among the prompts and replies that the head remembers.
  std::optional<Interval> lookup;
  /// The making of its first step, with the search for a cached prefix.
  std::optional<Interval> admission;
  std::chrono::nanoseconds detokenize_time{};
  std::chrono::nanoseconds emit_time{};
  /// The first few, with `Telemetry::kDebug`.
  std::vector<StepRecord> steps;
};

inline const char* name_of(Outcome outcome) {
  return std::array{"stop", "length", "cancelled", "aborted"}.at(raw(outcome));
}

inline const char* name_of(CacheHit hit) {
  return std::array{"none", "prefix", "first_token", "replay"}.at(raw(hit));
}

inline const char* name_of(ErrorKind kind) {
  return std::array{"invalid_argument", "context_length", "bad_model", "unavailable", "overloaded",
                    "timeout",          "internal",       "denied",    "not_found"}
      .at(raw(kind));
}

}  // namespace baton
