#pragma once

#include <ggml.h>

#include <map>

#include "kernels/cell_order.h"
#include "kernels/kernels.h"

namespace baton {

/// Watches one context's graphs from libllama's evaluation callback, for the order in which they
/// take cells. It also makes graphs *blank*: libllama then gives a batch its cells and positions,
/// and nothing is computed.
class CacheWrites {
 public:
  /// The kernels, unless null, hear of the cells that blank graphs take.
  explicit CacheWrites(kernels::Kernels* kernels) : kernels_(kernels) {}

  void set_blank(bool is_blank) { is_blank_ = is_blank; }
  /// Call for every node in turn, before anything else sees it. True if the graph is blank, and so
  /// nothing else may.
  bool see(ggml_tensor& node);

  enum class Layout { kNeverWritten, kByRow, kTransposed };
  /// How the graphs so far put tokens into that cache.
  Layout layout_of(const ggml_tensor& cache) const;
  kernels::CellOrder& order() { return order_; }

 private:
  void start(ggml_cgraph& graph);

  kernels::Kernels* kernels_;
  bool is_blank_ = false;
  std::map<const ggml_tensor*, Layout> layouts_;
  kernels::CellOrder order_;
};

}  // namespace baton
