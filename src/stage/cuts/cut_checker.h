#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/slice.h"
#include "stage/cuts/anatomy.h"
#include "stage/groups/division.h"

namespace baton {

/// A slice with all that a stage must know to compute its layers as the whole model does.
struct CheckedSlice {
  LayerRange layers;
  Slice bytes;
  CutPoints cuts;
  /// See `Anatomy::fingerprint`. Empty for the whole model.
  std::string fingerprint;
  /// For a member of a group.
  std::optional<Division> division;
};

/// The cut before layer 0, as `InputRows` fills it.
Cut input_cut(const ModelFile& model);

/// Tells where a model can be cut, and makes its slices. The graphs are looked at only when a cut
/// is first asked about.
///
/// Ranges count the model's main layers. The slice that ends them also gets any that follow.
class CutChecker {
 public:
  /// `model` must outlive the checker and its slices.
  CutChecker(const ModelFile& model, int step_rows) : model_(model), step_rows_(step_rows) {}

  int step_rows() const { return step_rows_; }

  /// Why there can be no cut before the layer, unless there can. Before layer 0, why the head
  /// cannot look the tokens up.
  std::optional<std::string> objection(int layer);
  /// The most words of a row that cross the cut before the layer, with that many cells in the KV
  /// cache. 0 if there is an objection.
  int width_before(int layer, int cells = Anatomy::kTypicalCells);

  /// Throws if there is an objection at either end. The whole model reads the tokens themselves,
  /// unless it pools or `takes_rows`.
  CheckedSlice slice(LayerRange layers, bool takes_rows = false);

 private:
  void examine();
  Cut cut_before(int layer);

  const ModelFile& model_;
  int step_rows_;
  std::optional<Anatomy> anatomy_;
  /// Against every cut.
  std::optional<std::string> objection_;
};

}  // namespace baton
