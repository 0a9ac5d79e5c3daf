#pragma once

#include <cstddef>

#include "stage/limits.h"
#include "stage/step.h"

namespace baton {

/// What a stage can take.
struct StepRules {
  StageLimits limits;
  /// The model's length.
  int positions = 0;
  /// The floats that come with a row of text, or 0 if a token does; and with a row of media.
  std::size_t text_width = 0;
  std::size_t media_width = 0;
  /// Its positions have several axes.
  bool has_axes = false;
};

/// Throws `kInvalidArgument` for a step that breaks the rules.
void check_step(const Step& step, const StepRules& rules);

}  // namespace baton
