#pragma once

#include <ggml.h>

#include <bitset>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/types.h"
#include "stage/seams.h"

namespace baton {

/// Which of a graph's inputs (positions, masks, cache indexes), in the order of their making.
using InputSet = std::bitset<64>;

/// A node that depends on the batch's tokens.
struct Operation {
  /// Equal for nodes that compute the same from the operations so many places before them. It
  /// covers all that does not depend on the tokens, and counts layers as the whole model does.
  std::string meaning;
  /// The factor of a SCALE, which is left out of `meaning`.
  std::optional<float> scale;
  /// The layers whose weights or caches it reads. Empty if none.
  LayerRange layers;
  InputSet inputs;
  /// It holds one hidden state for each row, and no later operation needs an earlier one.
  bool is_bottleneck = false;
  NodeMark mark;
};

/// What a graph computes, in a form that compares equal between a slice and the whole model.
struct Trace {
  /// `first_layer` is the whole model's number for the graph's layer 0.
  Trace(ggml_cgraph& graph, int first_layer);

  /// The bottleneck between the layers before `layer` and the rest, if there is one.
  std::optional<std::size_t> cut_before(int layer) const;

  /// In the order of computing, from the embedding lookup on.
  std::vector<Operation> operations;
  /// The types and shapes of the inputs.
  std::vector<std::string> inputs;
  /// The factors of the SCALE nodes that are not among the operations.
  std::set<float> other_scales;
};

}  // namespace baton
