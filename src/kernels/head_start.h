#pragma once

#include <ggml.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "kernels/team.h"

namespace baton::kernels {

/// A prompt's rows take long to come from a group's other members. The next large product gets a
/// head start on the rows that have come. ggml may have given its memory to tensors that are still
/// in use, so it is computed aside, and copied into place at its turn.
struct HeadStart {
  /// The nodes from a sum to that product, each of which works row by row. The first is the first
  /// node of the graph to read the sum.
  std::vector<ggml_tensor*> path;

  /// `later` are the nodes between `sum` and the next one, none of which has been adopted.
  static std::optional<HeadStart> find(const ggml_tensor& sum, std::span<ggml_tensor* const> later);

  /// The floats that must be set aside for parts of so many rows.
  std::size_t floats(std::size_t part_rows) const;

  /// Computes the first node in its place and the others `aside`, with a kernel for each. Before
  /// each part, the leader calls `await` with the number of rows that must have come.
  void compute(std::span<const Kernel> kernels, std::size_t part_rows, std::span<float> aside,
               const std::function<void(std::size_t)>& await, const Member& member) const;
};

}  // namespace baton::kernels
