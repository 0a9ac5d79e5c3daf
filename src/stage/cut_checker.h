#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "model/slice.h"
#include "stage/seams.h"
#include "stage/trace.h"

namespace baton {

/// A slice that computes what its layers do in the whole model.
struct CheckedSlice {
  LayerRange layers;
  Slice bytes;
  Seams seams;
};

/// Tells whether a range of layers can be a stage, by comparing its slice's graph with the whole
/// model's, node by node. No weights are read.
///
/// Ranges count the model's main layers. The slice that ends them also gets any that follow.
class CutChecker {
 public:
  /// `model` must outlive the checker and its slices.
  CutChecker(const ModelFile& model, int step_rows) : model_(model), step_rows_(step_rows) {}

  /// False if the whole model's graph alone rules the range out. It is quick.
  bool is_plausible(LayerRange layers) { return !implausibility(layers); }
  /// Why the range cannot be a stage, unless it can.
  std::optional<std::string> objection(LayerRange layers);
  /// Throws if there is an objection.
  const CheckedSlice& slice(LayerRange layers);
  /// Whether a last slice can do without a blank embedding table.
  bool ties_output() { return whole().ties_output; }

 private:
  /// A model's graphs for one row, and for several rows of several sequences.
  struct Graphs {
    Graphs(const Slice& slice, int first_layer);

    std::vector<Trace> traces;
    /// It decides the values in a mask, which no graph shows.
    int window = 0;
  };

  struct Whole {
    Graphs graphs;
    bool ties_output = false;
    /// For each layer, whether the graphs have a cut before it, and the inputs that it reads.
    std::vector<bool> has_cut;
    std::vector<InputSet> inputs;
  };

  using Verdict = std::variant<CheckedSlice, std::string>;

  const Whole& whole();
  std::optional<std::string> implausibility(LayerRange layers);
  const Verdict& verdict(LayerRange layers);
  CheckedSlice check(LayerRange layers);

  const ModelFile& model_;
  int step_rows_;
  std::optional<Whole> whole_;
  std::map<std::pair<int, int>, Verdict> verdicts_;
};

}  // namespace baton
