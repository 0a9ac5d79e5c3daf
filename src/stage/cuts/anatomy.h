#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/file.h"
#include "base/types.h"
#include "stage/cuts/cut.h"

namespace baton {

/// Where a model can be cut and what its layers compute, from its graphs for a few batches. No
/// weights are read.
class Anatomy {
 public:
  /// A cut's typical width is that for this many cells in the KV cache.
  static constexpr int kTypicalCells = 4096;

  struct Place {
    Cut cut;
    /// What its width grows by with each further cell.
    double words_per_cell = 0;
    /// Names all that is computed from here to the next cut.
    std::string digest;
  };

  /// Reads only the header of a slice, any slice, of a model with that many main layers. Throws
  /// `kBadModel` if libllama rejects it.
  Anatomy(const ByteSource& slice, int layers);

  /// The cut before a layer, or why there is none. The parts of that before layer 0 are in the
  /// graph's order.
  const std::variant<Place, std::string>& before(int layer) const { return places_.at(layer); }

  /// Equal on two builds of llama.cpp only if the layers compute the same on both, and take and
  /// give the same tensors. It is empty unless they lie between cuts.
  std::string fingerprint(LayerRange layers) const;

 private:
  std::vector<std::variant<Place, std::string>> places_;
};

}  // namespace baton
