#include "model/embeddings.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>

namespace baton {
namespace {

std::vector<float> rows_of(const ModelFile& model, const StoredTensor& table,
                           std::span<const Token> tokens) {
  const auto width = static_cast<std::size_t>(table.info->ne[0]);
  const ggml_to_float_t to_float = ggml_get_type_traits(table.info->type)->to_float;
  if (to_float == nullptr && table.info->type != GGML_TYPE_F32) {
    model.reject("its embeddings are not of a type that holds weights");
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

}  // namespace

std::vector<float> look_up_embeddings(const ModelFile& model, std::span<const Token> tokens) {
  return rows_of(model, model.embedding(), tokens);
}

std::vector<float> second_segment_offset(const ModelFile& model) {
  const StoredTensor* const table = model.find_tensor(kSegmentTensor);
  if (table == nullptr || table->info->ne[0] != model.width() || table->info->ne[1] < 2) return {};
  std::vector<float> offset = rows_of(model, *table, std::array{1});
  std::ranges::transform(offset, rows_of(model, *table, std::array{0}), offset.begin(),
                         std::minus());
  return offset;
}

}  // namespace baton
