#include "model/slice.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "base/fail.h"
#include "model/gguf_header.h"
#include "model/llama_runtime.h"
#include "model/slice_metadata.h"

namespace baton {
namespace {

constexpr std::array<std::string_view, 2> kPredicting = {"qwen35", "qwen35moe"};
constexpr std::string_view kOutputBias = "output.bias";

/// The smallest type that every back end can read rows of.
ggml_type blank_type(const ModelFile& model) {
  for (const ggml_type type : {GGML_TYPE_Q2_K, GGML_TYPE_Q4_0}) {
    if (model.width() % ggml_blck_size(type) == 0) return type;
  }
  return GGML_TYPE_F16;
}

Patchwork cut_out(const ModelFile& model, LayerRange layers, int step_rows, bool ties_output) {
  const LlamaGuard guard;
  const bool is_last = layers.end == model.layers();
  const bool gives_logits = is_last && !model.pools();
  const int rows = gives_logits ? model.vocabulary_size() : step_rows;
  GgufHeader header;
  describe_slice(model, layers, header);
  header.set_integer(model.architecture() + ".vocab_size", rows);

  std::vector<Patchwork::Patch> patches;
  const auto keep = [&](const StoredTensor& tensor, std::string_view name) {
    const std::uint64_t offset =
        header.add_tensor(std::string(name), tensor.info->type, tensor.info->ne);
    patches.push_back({offset, tensor.bytes(), tensor.file, tensor.offset});
  };
  const auto blank = [&](std::string_view name) {
    const std::array<std::int64_t, 2> shape = {model.width(), rows};
    const bool is_bias = name == kOutputBias;
    header.add_tensor(std::string(name), is_bias ? GGML_TYPE_F32 : blank_type(model),
                      std::span(shape).last(is_bias ? 1 : 2));
  };
  const bool has_output = model.find_tensor(kOutputTensor) != nullptr;
  for (const StoredTensor& tensor : model.tensors()) {
    const std::string_view name = tensor.name();
    if (const std::optional<int> layer = tensor.layer()) {
      if (*layer >= model.layers()) model.reject(fmt::format("{} is past the last layer", name));
      if (!layers.contains(*layer)) continue;
      keep(tensor, fmt::format("blk.{}{}", *layer - layers.begin, name.substr(name.find('.', 4))));
    } else if (!gives_logits) {
      if (name == kEmbeddingTensor || name == kOutputTensor || name == kOutputBias) {
        blank(name);
      } else if (!name.starts_with("output.") && (is_last || !name.starts_with("cls."))) {
        keep(tensor, name);
      }
    } else if (name == kEmbeddingTensor && has_output && (ties_output || layers.begin > 0)) {
      if (!ties_output) blank(name);
    } else {
      keep(tensor, name == kOutputTensor && ties_output ? kEmbeddingTensor : name);
    }
  }
  std::string bytes = header.serialize();
  for (Patchwork::Patch& patch : patches) patch.offset += bytes.size();
  const std::uint64_t size = bytes.size() + header.data_bytes();
  return {std::move(bytes), std::move(patches), size};
}

}  // namespace

bool can_predict(const ModelFile& model) {
  return model.layers() - model.main_layers() == 1 &&
         std::ranges::count(kPredicting, model.architecture()) > 0;
}

std::uint64_t blank_table_bytes(const ModelFile& model, int rows) {
  return ggml_row_size(blank_type(model), model.width()) * rows;
}

Slice::Slice(const ModelFile& model, LayerRange layers, int step_rows, bool ties_output)
    : Patchwork(cut_out(model, layers, step_rows, ties_output)) {}

}  // namespace baton
