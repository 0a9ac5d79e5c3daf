#include "stage/file_lookups.h"

#include <ggml-backend.h>

#include <vector>

#include "model/lookups.h"
#include "stage/tensor_roles.h"

namespace baton {

bool claim_lookup(ggml_tensor& node, bool even_if_held) {
  if (is_computed(node) && is_lookup(node) && (even_if_held || (node.src[0]->flags & kAbsent) != 0))
    node.flags ^= GGML_TENSOR_FLAG_COMPUTE | int{kGiven};
  return (node.flags & kGiven) != 0;
}

void serve_lookup(const ModelFile& model, ggml_tensor& node) {
  std::vector<std::int32_t> ids(static_cast<std::size_t>(ggml_nelements(node.src[1])));
  ggml_backend_tensor_get(node.src[1], ids.data(), 0, ggml_nbytes(node.src[1]));
  std::vector<float> rows(static_cast<std::size_t>(ggml_nelements(&node)));
  read_rows(model, *model.find_tensor(original_name(*node.src[0])), ids, rows.data());
  model.check_unchanged();
  ggml_backend_tensor_set(&node, rows.data(), 0, ggml_nbytes(&node));
}

}  // namespace baton
