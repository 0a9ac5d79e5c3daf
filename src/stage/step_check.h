#pragma once

#include <cstddef>
#include <optional>

#include "schedule/step.h"
#include "stage/limits.h"

namespace baton {

/// What a stage can take.
struct StepRules {
  StageLimits limits;
  /// The model's length.
  int positions = 0;
  /// The floats that come with a row of text, and with a row of an image. Absent: only the graph
  /// tells how many, or, for text, tokens come instead.
  std::optional<std::size_t> text_width;
  std::optional<std::size_t> media_width;
  bool reads_tokens = false;
  bool takes_media = false;
  /// The model's positions have several axes.
  bool has_axes = false;
  std::size_t adapters = 0;
  /// It can save and restore KV.
  bool stores = false;
};

/// Throws `kInvalidArgument` for a step that breaks the rules.
void check_step(const Step& step, const StepRules& rules);

}  // namespace baton
