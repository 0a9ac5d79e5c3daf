#include "model/embeddings.h"

#include <cstring>

namespace baton {

std::vector<float> look_up_embeddings(const ModelFile& model, std::span<const Token> tokens) {
  const StoredTensor& table = model.embedding();
  const auto width = static_cast<std::size_t>(table.info->ne[0]);
  const ggml_to_float_t to_float = ggml_get_type_traits(table.info->type)->to_float;
  if (to_float == nullptr && table.info->type != GGML_TYPE_F32) {
    model.reject("its token embeddings are not of a type that holds weights");
  }
  std::vector<char> stored(table.info->nb[1]);
  std::vector<float> rows(tokens.size() * width);
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    table.file->read(table.offset + (static_cast<std::size_t>(tokens[i]) * stored.size()), stored);
    if (to_float != nullptr) {
      to_float(stored.data(), &rows[i * width], table.info->ne[0]);
    } else {
      std::memcpy(&rows[i * width], stored.data(), stored.size());
    }
  }
  return rows;
}

}  // namespace baton
