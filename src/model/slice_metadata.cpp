#include "model/slice_metadata.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "base/fail.h"

namespace baton {
namespace {

/// Keys that count the model's first layers, which differ from the rest.
constexpr std::array<std::string_view, 2> kLeadingCounts = {"leading_dense_block_count",
                                                            "n_deepstack_layers"};

/// Keys that make every nth layer differ from the rest.
constexpr std::string_view kWindowPeriod = "attention.sliding_window_pattern";
constexpr std::string_view kAttentionPeriod = "full_attention_interval";
constexpr std::array<std::string_view, 3> kPeriods = {kWindowPeriod, kAttentionPeriod,
                                                      "interleave_moe_layer_step"};

/// What libllama takes where a file leaves the key out.
struct DefaultPeriod {
  std::string_view architecture;
  std::string_view key;
  int period;
};

constexpr auto kDefaultPeriods = std::to_array<DefaultPeriod>({
    {"afmoe", kWindowPeriod, 4},
    {"cohere2", kWindowPeriod, 4},
    {"exaone-moe", kWindowPeriod, 4},
    {"gemma3", kWindowPeriod, 6},
    {"olmo2", kWindowPeriod, 4},
    {"plamo3", kWindowPeriod, 8},
    {"qwen35", kAttentionPeriod, 4},
    {"qwen35moe", kAttentionPeriod, 4},
    {"qwen3next", kAttentionPeriod, 4},
});

std::size_t element_bytes(gguf_type type) {
  if (type == GGUF_TYPE_BOOL) return 1;
  return type == GGUF_TYPE_UINT32 || type == GGUF_TYPE_INT32 || type == GGUF_TYPE_FLOAT32 ? 4 : 0;
}

void cut_per_layer_arrays(const ModelFile& model, LayerRange layers, const GgufHeader& header) {
  const gguf_context* const all = model.parameters();
  for (std::int64_t id = 0; id < gguf_get_n_kv(all); ++id) {
    const char* const key = gguf_get_key(all, id);
    if (gguf_get_kv_type(all, id) != GGUF_TYPE_ARRAY ||
        std::cmp_not_equal(gguf_get_arr_n(all, id), model.layers()) ||
        std::string_view(key).ends_with("rope.dimension_sections")) {
      continue;
    }
    const gguf_type type = gguf_get_arr_type(all, id);
    const std::size_t size = element_bytes(type);
    if (size == 0) continue;
    const auto* const values = static_cast<const char*>(gguf_get_arr_data(all, id));
    gguf_set_arr_data(header.get(), key, type, values + (size * layers.begin), layers.size());
  }
}

/// 0 if there is none, or if the key lists the layers one by one.
std::int64_t period_of(const ModelFile& model, std::string_view key) {
  const std::string name = fmt::format("{}.{}", model.architecture(), key);
  if (const std::int64_t id = gguf_find_key(model.parameters(), name.c_str()); id >= 0) {
    const bool is_array = gguf_get_kv_type(model.parameters(), id) == GGUF_TYPE_ARRAY;
    return is_array ? 0 : model.parameter(key).value_or(0);
  }
  for (const DefaultPeriod& known : kDefaultPeriods) {
    if (known.architecture == model.architecture() && known.key == key) return known.period;
  }
  return 0;
}

}  // namespace

void describe_slice(const ModelFile& model, LayerRange layers, const GgufHeader& header) {
  const auto full = [&](std::string_view key) {
    return fmt::format("{}.{}", model.architecture(), key);
  };
  gguf_set_kv(header.get(), model.parameters());
  header.set_text("tokenizer.ggml.model", "no_vocab");
  if (const StoredTensor* const segments = model.find_tensor(kSegmentTensor); model.pools()) {
    header.set_integer("tokenizer.ggml.token_type_count",
                       segments != nullptr ? segments->info->ne[1] : 1);
  }
  if (layers.size() == model.layers()) return;

  header.set_integer(full("block_count"), layers.size());
  if (layers.end < model.layers())
    gguf_remove_key(header.get(), full("nextn_predict_layers").c_str());
  cut_per_layer_arrays(model, layers, header);
  for (const std::string_view key : kLeadingCounts) {
    if (const auto count = model.parameter(key))
      header.set_integer(full(key), std::max<std::int64_t>(*count - layers.begin, 0));
  }
  // A shorter period puts the first such layer in its place, which is enough for a short slice.
  for (const std::string_view key : kPeriods) {
    if (const std::int64_t period = period_of(model, key); period > 0)
      header.set_integer(full(key), period - (layers.begin % period));
  }
  // libllama tells the small DeepSeek models, which have no such rank, by their number of layers.
  if (model.architecture() == "deepseek2" && model.find_tensor("blk.0.attn_q_a.weight") == nullptr)
    header.set_integer(full("attention.q_lora_rank"), 0);
}

}  // namespace baton
