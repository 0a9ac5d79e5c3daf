#pragma once

// Computes ggml's operations on hashes in place of numbers. Two values get the same hash only if
// they come from the same inputs in the same way, and sums and products are exact, so partial sums
// can be added up and compared.

#include <ggml.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "model/share.h"

namespace baton {

using Symbol = std::uint64_t;

Symbol mix_symbols(Symbol a, Symbol b);

/// What lies in the memory of a tensor that is no view.
struct SymbolMemory {
  /// Stands for the tensor, alike in the whole model and in every share.
  Symbol seed = 0;
  /// Empty: each follows from the seed and its place.
  std::vector<Symbol> values;
  /// A weight's value is a product of one factor for each of its indexes in the whole model.
  std::optional<WeightShare> weight;
};

/// A tensor with that memory, or with a view of it.
struct Operand {
  const ggml_tensor* tensor = nullptr;
  SymbolMemory* memory = nullptr;

  /// The indexes wrap around, as in ggml's broadcasting.
  std::vector<Symbol> row(std::int64_t i1, std::int64_t i2 = 0, std::int64_t i3 = 0) const;
  /// Row after row.
  std::vector<Symbol> all() const;
  void assign(std::span<const Symbol> all) const;
};

/// Fills in the node's values, whose memory must have room for them. False for an operation that is
/// not known here.
bool compute_symbols(const Operand& node, const std::array<Operand, GGML_MAX_SRC>& sources);

}  // namespace baton
