#include "model/slice.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <string_view>

#include "base/fail.h"
#include "model/gguf_header.h"
#include "model/llama_runtime.h"

namespace baton {
namespace {

/// An architecture in which one tensor crosses each cut, and the embedding tensor can serve as the
/// output layer. tests/stage/split_test.cpp shows each to be exact.
struct Splittable {
  std::string_view name;
  /// Where the kinds of layer follow a pattern: the key of its length, and libllama's default.
  std::string_view period_key;
  int period = 1;
  /// From this depth on, libllama changes a constant by the number of layers.
  int too_deep = std::numeric_limits<int>::max();
};

constexpr auto kSplittable = std::to_array<Splittable>({
    {"llama"},
    {"qwen2"},
    {"qwen3"},
    {"gpt2"},
    {"mamba2"},
    {"gemma3", "attention.sliding_window_pattern", 6, 62},
    {"qwen35", "full_attention_interval", 4},
    {"qwen35moe", "full_attention_interval", 4},
});

constexpr std::array<std::string_view, 2> kPredicting = {"qwen35", "qwen35moe"};

/// Keys that may hold one value for each layer in those architectures.
constexpr std::array<std::string_view, 3> kPerLayerKeys = {
    "feed_forward_length", "attention.head_count", "attention.head_count_kv"};

constexpr std::string_view kOutputTensor = "output.weight";

void copy_metadata(const ModelFile& model, const GgufHeader& header) {
  gguf_set_kv(header.get(), model.metadata());
  for (std::int64_t id = 0; id < gguf_get_n_kv(model.metadata()); ++id) {
    const char* const key = gguf_get_key(model.metadata(), id);
    const std::string_view name = key;
    if (name.starts_with("tokenizer.") || name.starts_with("split."))
      gguf_remove_key(header.get(), key);
  }
  gguf_remove_key(header.get(), GGUF_KEY_GENERAL_ALIGNMENT);
  header.set_text("tokenizer.ggml.model", "no_vocab");
}

void cut_per_layer_arrays(const ModelFile& model, LayerRange layers, const GgufHeader& header) {
  const gguf_context* const metadata = model.metadata();
  for (const std::string_view name : kPerLayerKeys) {
    const std::string key = fmt::format("{}.{}", model.architecture(), name);
    const std::int64_t id = gguf_find_key(metadata, key.c_str());
    if (id < 0 || gguf_get_kv_type(metadata, id) != GGUF_TYPE_ARRAY) continue;
    const gguf_type type = gguf_get_arr_type(metadata, id);
    if ((type != GGUF_TYPE_UINT32 && type != GGUF_TYPE_INT32) ||
        std::cmp_not_equal(gguf_get_arr_n(metadata, id), model.layers())) {
      model.reject(fmt::format("{} is not one integer for each layer", key));
    }
    const auto* values = static_cast<const std::uint32_t*>(gguf_get_arr_data(metadata, id));
    gguf_set_arr_data(header.get(), key.c_str(), type, values + layers.begin, layers.size());
  }
}

/// What a tensor is called in a slice that is not the whole model, if it is there at all.
std::optional<std::string> name_in_slice(const ModelFile& model, const StoredTensor& tensor,
                                         LayerRange layers) {
  const std::string_view name = tensor.name();
  if (const std::optional<int> layer = tensor.layer()) {
    if (*layer >= model.layers()) model.reject(fmt::format("{} is past the last layer", name));
    if (!layers.contains(*layer)) return std::nullopt;
    return fmt::format("blk.{}{}", *layer - layers.begin, name.substr(name.find('.', 4)));
  }
  if (layers.end < model.layers()) {
    const bool is_vocabulary =
        name == kEmbeddingTensor || name.starts_with("output.") || name.starts_with("cls.");
    return is_vocabulary ? std::nullopt : std::optional<std::string>(name);
  }
  // libllama insists on an embedding tensor as large as the output layer. Presenting the output
  // layer as tied embeddings saves holding both.
  if (name == kOutputTensor) return std::string(kEmbeddingTensor);
  if (name == kEmbeddingTensor && model.find_tensor(kOutputTensor) != nullptr) return std::nullopt;
  return std::string(name);
}

}  // namespace

bool can_predict(const ModelFile& model) {
  return model.layers() - model.main_layers() == 1 &&
         std::ranges::count(kPredicting, model.architecture()) > 0;
}

int cut_period(const ModelFile& model) {
  const auto refuse = [&](const std::string& what) {
    model.reject(fmt::format("{} cannot be split yet; serve it without workers", what));
  };
  const auto* const known = std::ranges::find(kSplittable, model.architecture(), &Splittable::name);
  if (known == kSplittable.end())
    refuse(fmt::format("the architecture '{}'", model.architecture()));
  if (model.layers() >= known->too_deep)
    refuse(fmt::format("a {} model of {} layers", known->name, model.layers()));
  if (model.main_layers() < model.layers() && !can_predict(model))
    refuse("a model with such multi-token-prediction layers");
  if (known->period_key.empty()) return 1;

  const std::string key = fmt::format("{}.{}", known->name, known->period_key);
  const std::int64_t id = gguf_find_key(model.metadata(), key.c_str());
  if (id < 0) return known->period;
  const std::int64_t period = model.parameter(known->period_key).value_or(0);
  if (gguf_get_kv_type(model.metadata(), id) == GGUF_TYPE_ARRAY || period < 1 ||
      period > model.layers()) {
    refuse(fmt::format("a model with such a {}", key));
  }
  return static_cast<int>(period);
}

Slice::Slice(const ModelFile& model, LayerRange layers, int step_rows) {
  const LlamaGuard guard;
  const bool is_whole = layers.size() == model.layers();
  const bool is_last = layers.end == model.layers();
  GgufHeader header;
  copy_metadata(model, header);
  if (!is_whole) cut_per_layer_arrays(model, layers, header);
  header.set_integer(model.architecture() + ".block_count", layers.size());
  header.set_integer(model.architecture() + ".vocab_size",
                     is_last ? model.vocabulary_size() : step_rows);

  if (!is_last) {
    gguf_remove_key(header.get(), (model.architecture() + ".nextn_predict_layers").c_str());
    const std::array<std::int64_t, 2> shape = {model.width(), step_rows};
    header.add_tensor(std::string(kEmbeddingTensor), GGML_TYPE_F16, shape);
  }
  for (const StoredTensor& tensor : model.tensors()) {
    const std::optional<std::string> name =
        is_whole ? std::string(tensor.name()) : name_in_slice(model, tensor, layers);
    if (!name) continue;
    const std::uint64_t offset = header.add_tensor(*name, tensor.info->type, tensor.info->ne);
    extents_.push_back({offset, tensor.bytes(), tensor.file, tensor.offset});
  }
  header_ = header.serialize();
  for (Extent& extent : extents_) extent.offset += header_.size();
  size_ = header_.size() + header.data_bytes();
}

void Slice::read(std::uint64_t offset, std::span<char> out) const {
  const std::uint64_t end = offset + out.size();
  if (end > size_) fail(ErrorKind::kInternal, "read past the end of a slice");
  std::uint64_t at = offset;
  const auto take = [&](std::uint64_t until) {
    const std::uint64_t from = std::exchange(at, std::clamp(until, at, end));
    return out.subspan(from - offset, at - from);
  };
  if (at < header_.size()) {
    const std::span<char> part = take(header_.size());
    header_.copy(part.data(), part.size(), offset);
  }
  auto extent = std::ranges::partition_point(
      extents_, [&](const Extent& e) { return e.offset + e.bytes <= at; });
  for (; extent != extents_.end() && extent->offset < end; ++extent) {
    std::ranges::fill(take(extent->offset), '\0');
    const std::uint64_t from = extent->file_offset + (at - extent->offset);
    extent->file->read(from, take(extent->offset + extent->bytes));
  }
  std::ranges::fill(take(end), '\0');
}

}  // namespace baton
