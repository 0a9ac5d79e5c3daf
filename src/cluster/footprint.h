#pragma once

#include "model/model_file.h"
#include "schedule/model_costs.h"
#include "stage/limits.h"

namespace baton {

struct FootprintOptions {
  /// All but the context.
  StageLimits limits;
  /// The most rows of a step that get logits.
  int sampled_rows = 1;
  /// See `CutChecker::ties_output`.
  bool ties_output = true;
  /// The head runs the model's prediction layer.
  bool predicts = false;
  /// A model that the head runs too, or null.
  const ModelFile* draft = nullptr;
};

/// What each layer costs, from the model's tensors and from graphs built without weights.
ModelCosts measure_footprint(const ModelFile& model, const FootprintOptions& options);

}  // namespace baton
