#pragma once

#include <ggml.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "kernels/team.h"

namespace baton::kernels {

/// A prompt's rows take long to come from a group's other members. The next products get a head
/// start on the rows that have come.
struct HeadStart {
  struct Node {
    ggml_tensor* tensor = nullptr;
    /// Where it is computed among the floats that are set aside, if not in its own memory, which
    /// ggml may have given to tensors that are still in use.
    std::optional<std::size_t> aside;
    Kernel kernel;
  };

  /// From a sum to the products' input. Each node works row by row, and the first is the first of
  /// the graph to read the sum.
  std::vector<Node> path;
  std::vector<Node> products;
  std::size_t part_rows = 0;
  /// How many must be set aside.
  std::size_t floats = 0;

  /// `later` are the nodes between `sum` and the next one. The caller adds the kernels. Nothing if
  /// all rows make one part.
  static std::optional<HeadStart> find(const ggml_tensor& sum, std::span<ggml_tensor* const> later);

  /// Before each part, the leader calls `await` with the number of rows that must have come. Of the
  /// path, only the first node's result is kept.
  void compute(std::span<float> aside, const std::function<void(std::size_t)>& await,
               const Member& member) const;
};

}  // namespace baton::kernels
