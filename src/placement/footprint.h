#pragma once

#include "model/model_file.h"
#include "placement/model_costs.h"
#include "stage/limits.h"

namespace baton {

struct FootprintOptions {
  /// All but the context.
  StageLimits limits;
  /// The most rows of a step that get logits.
  int sampled_rows = 1;
  /// For each main layer, the floats of a row that cross the cut before it.
  std::vector<int> cut_widths;
  /// The head runs the model's prediction layer.
  bool predicts = false;
  /// A model that the head runs too, or null.
  const ModelFile* draft = nullptr;
  ImageOptions images;
};

/// What each layer costs, from the model's tensors and from graphs built without weights.
ModelCosts measure_footprint(const ModelFile& model, const FootprintOptions& options);

/// The least memory that a stage with this slice would take: its weights, its caches and a step's
/// working memory. Only the slice's header is read. Throws if libllama rejects that or the limits.
double least_stage_bytes(const ByteSource& slice, LayerRange layers, const StageLimits& limits);

}  // namespace baton
