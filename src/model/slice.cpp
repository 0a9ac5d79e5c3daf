#include "model/slice.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "base/fail.h"
#include "llama/runtime.h"
#include "model/gguf_header.h"
#include "model/lookups.h"

namespace baton {
namespace {

/// The tensor's shape, with `tokens` in place of the vocabulary's size.
std::vector<std::int64_t> shape_for(const ModelFile& model, const StoredTensor& tensor,
                                    int tokens) {
  std::vector<std::int64_t> shape(tensor.info->ne, tensor.info->ne + GGML_MAX_DIMS);
  const std::string_view name = tensor.name();
  if (name == "output.bias") shape[0] = tokens;
  if (name == kOutputTensor || name.ends_with(".nextn.shared_head_head.weight") ||
      (is_token_table(name) && !is_ngram_table(model, name))) {
    if (shape[1] == model.vocabulary_size()) shape[1] = tokens;
  }
  return shape;
}

std::uint64_t held_bytes(const ModelFile& model, const StoredTensor& tensor, LayerRange layers) {
  const std::string_view name = tensor.name();
  const bool is_last = layers.end == model.layers();
  const bool gives_logits = is_last && !model.pools();
  bool is_held = true;
  if (name == kEmbeddingTensor) {
    is_held = gives_logits && (layers.begin == 0 || model.find_tensor(kOutputTensor) == nullptr);
  } else if (name == kPerLayerTable) {
    // An image's rows read the first row in place, without a lookup.
    return layers.begin == 0 ? std::min<std::uint64_t>(tensor.info->nb[1], tensor.bytes()) : 0;
  } else if (const std::optional<int> layer = tensor.layer()) {
    if (*layer >= model.layers()) model.reject(fmt::format("{} is past the last layer", name));
    is_held = layers.contains(*layer) && !is_token_table(name);
  } else if (name.starts_with("output.")) {
    is_held = gives_logits;
  } else if (name.starts_with("cls.")) {
    is_held = is_last;
  }
  return is_held ? tensor.bytes() : 0;
}

/// Only the whole model reads tokens. For a split, the head adapts the embeddings that it looks up.
bool holds_adapted(const ModelFile& model, std::string_view weight, LayerRange layers) {
  if (weight == kEmbeddingTensor) return layers.size() == model.layers() && !model.pools();
  const StoredTensor* const tensor = model.find_tensor(weight);
  return tensor != nullptr && tensor->layer() < model.main_layers() &&
         held_bytes(model, *tensor, layers) == tensor->bytes();
}

/// The bytes of a tensor that a share has, for `offset` in the slice.
CompositeSource::Range range_of(const StoredTensor& tensor, const WeightShare& own,
                                std::uint64_t offset) {
  const ggml_tensor& info = *tensor.info;
  CompositeSource::Range range{offset, 0, tensor.file, tensor.offset};
  range.stride = info.nb[own.dimension + 1];
  const auto in_bytes = [&](std::int64_t count) {
    return static_cast<std::int64_t>(range.stride) * count / info.ne[own.dimension];
  };
  for (const Extent& run : own.runs)
    range.runs.push_back({in_bytes(run.begin), in_bytes(run.count)});
  range.bytes = tensor.bytes() / range.stride * total_of(range.runs);
  return range;
}

CompositeSource cut_out(const ModelFile& model, LayerRange layers, int step_rows,
                        const std::optional<Share>& share) {
  const LlamaGuard guard;
  const bool gives_logits = layers.end == model.layers() && !model.pools();
  int tokens = gives_logits ? model.vocabulary_size() : step_rows;
  GgufHeader header;
  gguf_set_kv(header.get(), model.parameters());
  if (share) {
    tokens = std::max(step_rows, static_cast<int>((*share)[Axis::kVocabulary].of(tokens).count));
    set_thin_parameters(model, *share, header);
  }
  header.set_text("tokenizer.ggml.model", "no_vocab");
  header.set_integer(model.architecture() + ".vocab_size", tokens);
  header.set_integer(model.architecture() + ".block_count", model.layers());
  if (const StoredTensor* const segments = model.find_tensor(kSegmentTensor); model.pools()) {
    header.set_integer("tokenizer.ggml.token_type_count",
                       segments != nullptr ? segments->info->ne[1] : 1);
  }

  std::vector<std::uint64_t> held;
  std::vector<CompositeSource::Range> ranges;
  std::uint64_t size = 0;
  for (const StoredTensor& tensor : model.tensors()) {
    std::vector<std::int64_t> shape = shape_for(model, tensor, tokens);
    const WeightShare own = share ? share_of(model, tensor, *share) : WeightShare();
    if (!own.runs.empty() && tensor.layer()) shape[own.dimension] = total_of(own.runs);
    header.add_tensor(std::string(tensor.name()), tensor.info->type, shape);
    std::uint64_t& bytes = held.emplace_back(held_bytes(model, tensor, layers));
    if (share && tensor.layer() >= model.main_layers()) bytes = 0;
    // A member never reads tokens, so it holds embeddings only as its output layer.
    if (share && tensor.name() == kEmbeddingTensor && !axis_of(model, tensor)) bytes = 0;
    if (bytes > 0 && !own.runs.empty()) {
      ranges.push_back(range_of(tensor, own, size));
      bytes = ggml_row_size(tensor.info->type, shape[0]) * shape[1] * shape[2] * shape[3];
    } else if (bytes > 0 && !own.is_zero) {
      ranges.push_back({size, bytes, tensor.file, tensor.offset});
    }
    size += round_up(bytes, GGUF_DEFAULT_ALIGNMENT);
  }
  for (int number = 0; const Adapter& adapter : model.adapters()) {
    GgufHeader own;
    gguf_set_kv(own.get(), adapter.metadata);
    gguf_remove_key(own.get(), GGUF_KEY_GENERAL_ALIGNMENT);
    for (const Adapter::Pair& pair : adapter.pairs) {
      if (!holds_adapted(model, pair.weight, layers)) continue;
      for (const StoredTensor* factor : {pair.a, pair.b}) {
        const std::uint64_t offset =
            own.add_tensor(std::string(factor->name()), factor->info->type, factor->info->ne);
        ranges.push_back({size + offset, factor->bytes(), factor->file, factor->offset});
      }
    }
    size += own.data_bytes();
    const std::string bytes = own.serialize();
    gguf_set_arr_data(header.get(), fmt::format("{}{}", kAdapterKey, number++).c_str(),
                      GGUF_TYPE_UINT8, bytes.data(), bytes.size());
  }
  gguf_set_arr_data(header.get(), kHeldBytesKey, GGUF_TYPE_UINT64, held.data(), held.size());
  std::string bytes = header.serialize();
  for (CompositeSource::Range& range : ranges) range.offset += bytes.size();
  size += bytes.size();
  return {std::move(bytes), std::move(ranges), size};
}

}  // namespace

Slice::Slice(const ModelFile& model, LayerRange layers, int step_rows,
             const std::optional<Share>& share)
    : CompositeSource(cut_out(model, layers, step_rows, share)) {}

}  // namespace baton
