// The part of a model's file that takes LoRA adapters and control vectors. libllama aborts on most
// that is wrong with one, and only once it builds a graph, so all is checked here.

#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "model/model_file.h"

namespace baton {
namespace {

bool fits_weight(const ggml_tensor& a, const ggml_tensor& b, const ggml_tensor& weight) {
  const bool is_table = weight.name == kEmbeddingTensor;
  const bool has_sizes =
      is_table ? b.ne[1] == weight.ne[0] && a.ne[1] == weight.ne[1] && a.ne[0] == b.ne[0]
               : a.ne[0] == weight.ne[0] && b.ne[1] == weight.ne[1] && a.ne[1] == b.ne[0];
  return has_sizes && b.ne[0] > 0 && a.ne[2] == weight.ne[2] && b.ne[2] == weight.ne[2] &&
         a.ne[3] == 1 && b.ne[3] == 1;
}

bool has_floats(const ggml_tensor& tensor) {
  return tensor.type == GGML_TYPE_F32 || ggml_get_type_traits(tensor.type)->to_float != nullptr;
}

}  // namespace

void ModelFile::attach_adapter(const std::filesystem::path& path) {
  const Shard& file = shards_.emplace_back(path);
  const gguf_context* const keys = file.metadata.get();
  if (file.text("general.type") != "adapter" || file.text("adapter.type") != "lora")
    file.reject("it is not a LoRA adapter");
  if (const auto own = file.text("general.architecture"); own != architecture_) {
    file.reject(fmt::format("it adapts a {} model, and this one is a {}", own.value_or("nameless"),
                            architecture_));
  }
  if (gguf_find_key(keys, "adapter.alora.invocation_tokens") >= 0)
    file.reject("it is an activated LoRA, which is not supported");
  Adapter& adapter = adapters_.emplace_back(keys);
  if (const std::int64_t id = gguf_find_key(keys, "adapter.lora.alpha"); id >= 0) {
    if (gguf_get_kv_type(keys, id) != GGUF_TYPE_FLOAT32) file.reject("its alpha is not a float");
    adapter.alpha = gguf_get_val_f32(keys, id);
  }

  std::map<std::string_view, Adapter::Pair> pairs;
  for (const StoredTensor& tensor : file.tensors) {
    const std::string_view name = tensor.name();
    // llama.cpp's converter writes these, and libllama leaves them out.
    if (name.ends_with("_norm.weight")) continue;
    if ((!name.ends_with(".lora_a") && !name.ends_with(".lora_b")) || !has_floats(*tensor.info))
      file.reject(fmt::format("{} is no factor of a LoRA adapter", name));
    Adapter::Pair& pair = pairs[name.substr(0, name.rfind('.'))];
    (name.ends_with('a') ? pair.a : pair.b) = &tensor;
  }
  for (auto& [name, pair] : pairs) {
    const StoredTensor* const weight = find_tensor(name);
    if (pair.a == nullptr || pair.b == nullptr)
      file.reject(fmt::format("it has only one of the two factors for {}", name));
    if (weight == nullptr || !fits_weight(*pair.a->info, *pair.b->info, *weight->info))
      file.reject(fmt::format("it was made for another model: its {} does not fit", name));
    if (name == kEmbeddingTensor && find_tensor(kOutputTensor) == nullptr && !pools())
      file.reject("it changes embeddings that are the output layer too, which llama.cpp cannot do");
    pair.weight = name;
    adapter.pairs.push_back(std::move(pair));
  }
}

void ModelFile::add_control_vectors(const ModelChanges& changes) {
  constexpr std::string_view kPrefix = "direction.";
  std::vector<float> sum(static_cast<std::size_t>(main_layers_ - 1) * width());
  std::vector<float> row(width());
  for (const auto& [path, scale] : changes.control_vectors) {
    const Shard file(path);
    if (file.tensors.empty()) file.reject("it is not a control vector");
    for (const StoredTensor& tensor : file.tensors) {
      const std::int64_t layer =
          tensor.name().starts_with(kPrefix)
              ? parse_integer(tensor.name().substr(kPrefix.size())).value_or(0)
              : 0;
      if (layer < 1 || tensor.info->type != GGML_TYPE_F32 || ggml_nelements(tensor.info) != width())
        file.reject(fmt::format("{} is no control vector for this model", tensor.name()));
      if (layer >= main_layers_ || layer < changes.first_controlled_layer ||
          layer > changes.last_controlled_layer.value_or(layer)) {
        continue;
      }
      file.file.read(tensor.offset, {reinterpret_cast<char*>(row.data()), tensor.bytes()});
      for (std::size_t i = 0; i < row.size(); ++i)
        sum[((layer - 1) * row.size()) + i] += scale * row[i];
    }
  }
  gguf_set_arr_data(parameters_.get(), kControlVectorKey, GGUF_TYPE_FLOAT32, sum.data(),
                    sum.size());
}

}  // namespace baton
