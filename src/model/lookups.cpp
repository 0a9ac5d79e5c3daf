#include "model/lookups.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/fail.h"

namespace baton {

void read_rows(const ModelFile& model, const StoredTensor& table, std::span<const std::int32_t> ids,
               float* out) {
  const ggml_tensor& info = *table.info;
  const ggml_to_float_t to_float = ggml_get_type_traits(info.type)->to_float;
  if (to_float == nullptr && info.type != GGML_TYPE_F32 && info.type != GGML_TYPE_I32)
    model.reject(fmt::format("{} is not of a type that holds weights", table.name()));
  std::vector<char> stored(info.nb[1]);
  for (const std::int32_t id : ids) {
    if (id < 0 || id >= info.ne[1]) model.reject(fmt::format("{} has no row {}", table.name(), id));
    table.file->read(table.offset + (static_cast<std::size_t>(id) * stored.size()), stored);
    if (to_float != nullptr) {
      to_float(stored.data(), out, info.ne[0]);
    } else {
      std::memcpy(out, stored.data(), stored.size());
    }
    out += info.ne[0];
  }
}

std::optional<NgramHash> NgramHash::of(const ModelFile& model) {
  if (!is_ngram_table(model, kPerLayerTable)) return std::nullopt;
  const auto first = [&](std::string_view key, std::int64_t count) {
    std::vector values = model.integers(fmt::format("{}.ple.{}", model.architecture(), key));
    if (count < 1 || std::ssize(values) < count)
      model.reject(fmt::format("its ple.{} does not fit the size of its n-grams", key));
    values.resize(static_cast<std::size_t>(count));
    return values;
  };
  NgramHash hash;
  hash.multipliers_ = first("layer_multipliers", model.parameter("ple.ngram_size").value_or(0));
  const std::int64_t heads = (std::ssize(hash.multipliers_) - 1) *
                             static_cast<std::int32_t>(first("heads_per_ngram", 1).front());
  hash.offsets_ = first("head_offsets", heads);
  hash.sizes_ = first("head_vocab_sizes", heads);
  if (std::ranges::min(hash.sizes_) < 1) model.reject("a head of its n-gram table is empty");
  hash.end_ = static_cast<Token>(first("eos_token_id", 1).front());
  hash.image_ = static_cast<Token>(model.parameter("ple.image_token_id").value_or(0));
  if (hash.image_ == 0) hash.image_ = hash.end_;
  return hash;
}

void NgramHash::add_ids(std::span<const Token> text, std::vector<std::int32_t>& ids) const {
  const std::size_t heads_per_ngram = offsets_.size() / (multipliers_.size() - 1);
  std::uint64_t mixed = 0;
  bool has_ended = false;
  for (std::size_t back = 0; back < multipliers_.size(); ++back) {
    Token token = has_ended || back >= text.size() ? end_ : text[text.size() - 1 - back];
    if (token < 0) token = image_;
    mixed ^= static_cast<std::uint64_t>(token) * static_cast<std::uint64_t>(multipliers_[back]);
    if (back == 0) continue;
    has_ended = token == end_;
    for (std::size_t head = (back - 1) * heads_per_ngram; head < back * heads_per_ngram; ++head) {
      ids.push_back(static_cast<std::int32_t>((mixed % static_cast<std::uint64_t>(sizes_[head])) +
                                              static_cast<std::uint64_t>(offsets_[head])));
    }
  }
}

bool is_ngram_table(const ModelFile& model, std::string_view name) {
  return name == kPerLayerTable && model.parameter("ple.layers").has_value();
}

std::vector<TokenTable> token_tables(const ModelFile& model) {
  const std::optional<NgramHash> hash = NgramHash::of(model);
  std::vector<TokenTable> tables = {{&model.embedding(), model.width()}};
  for (const StoredTensor& tensor : model.tensors()) {
    if (!is_token_table(tensor.name()) || tensor.name() == kEmbeddingTensor ||
        tensor.layer() >= model.main_layers()) {
      continue;
    }
    const int ids = hash && tensor.name() == kPerLayerTable ? hash->ids_per_token() : 1;
    tables.push_back({&tensor, ids * static_cast<int>(tensor.info->ne[0])});
  }
  return tables;
}

}  // namespace baton
