#include "stage/seams.h"

#include <algorithm>
#include <string_view>

#include "kernels/kernels.h"
#include "model/model_file.h"

namespace baton {

NodeMark NodeMark::lookup() { return {std::string(kEmbeddingTensor), GGML_OP_GET_ROWS, "", 0}; }

bool NodeMark::is_anchor(const ggml_tensor& node) const {
  return std::ranges::any_of(node.src, [&](const ggml_tensor* source) {
    if (source == nullptr) return false;
    // A weight that was copied to another device is called "device#name#number".
    std::string_view weight = source->name;
    weight.remove_prefix(weight.find('#') + 1);
    return weight.substr(0, weight.find('#')) == anchor;
  });
}

bool NodeMark::matches(const ggml_tensor& node) const {
  return kernels::original_op(node) == op && (name.empty() || name == node.name);
}

bool is_embedding_lookup(const ggml_tensor& node) {
  return kernels::original_op(node) == GGML_OP_GET_ROWS && node.src[0]->name == kEmbeddingTensor;
}

}  // namespace baton
