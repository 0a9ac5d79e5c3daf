#include "stage/cache_writes.h"

#include <ggml-backend.h>

#include <set>
#include <vector>

#include "llama/internals.h"
#include "stage/tensor_roles.h"

namespace baton {

void CacheWrites::start(ggml_cgraph& graph) {
  const std::span<ggml_tensor* const> nodes = nodes_of(graph);
  const bool is_new = (nodes.front()->flags & kScanned) == 0;
  nodes.front()->flags |= kScanned;
  std::set<const ggml_tensor*> written;
  for (ggml_tensor* node : nodes) {
    // A later write to the same cache only adds to cells that are there.
    if (is_new && node->op == GGML_OP_SET_ROWS && is_computed(*node) && layer_of(*node->view_src) &&
        node->src[1]->type == GGML_TYPE_I64 && written.insert(node->view_src).second) {
      layouts_[node->view_src] = node->ne[0] > 1 ? Layout::kByRow : Layout::kTransposed;
      if (node->ne[0] > 1) node->flags |= kTakesCells;
    }
    // libllama uses one graph for blank and real batches of the same shape.
    if (is_blank_ ? is_computed(*node) : (node->flags & kSuspended) != 0)
      node->flags ^= GGML_TENSOR_FLAG_COMPUTE | int{kSuspended};
  }
}

bool CacheWrites::see(ggml_tensor& node) {
  if (ggml_cgraph* const graph = graph_of(node);
      graph != nullptr && &node == nodes_of(*graph).front()) {
    start(*graph);
  }
  if ((node.flags & kTakesCells) == 0) return is_blank_;
  const ggml_tensor& cache = *node.view_src;
  const bool tells_kernels = is_blank_ && kernels_ != nullptr && (cache.flags & kAbsent) == 0;
  if (!tells_kernels && order_.of_cache(cache).empty()) return is_blank_;
  std::vector<std::int64_t> cells(static_cast<std::size_t>(ggml_nelements(node.src[1])));
  ggml_backend_tensor_get(node.src[1], cells.data(), 0, std::span(cells).size_bytes());
  order_.record(cache, cells);
  if (tells_kernels) kernels_->cell_order().record(cache, cells);
  return is_blank_;
}

CacheWrites::Layout CacheWrites::layout_of(const ggml_tensor& cache) const {
  const auto found = layouts_.find(&cache);
  return found != layouts_.end() ? found->second : Layout::kNeverWritten;
}

}  // namespace baton
