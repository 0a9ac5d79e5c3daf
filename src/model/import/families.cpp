#include "model/import/families.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/fail.h"

namespace baton {
namespace {

std::int64_t count(const Json& config, std::string_view key, std::int64_t fallback = 0) {
  const Json& value = member(config, key);
  const std::int64_t number = value.is_number_integer() ? value.get<std::int64_t>() : 0;
  if (value.is_null() && fallback > 0) return fallback;
  if (number < 1 || number > (1 << 30)) {
    fail(ErrorKind::kBadModel, "'{}' in config.json must be a positive integer", key);
  }
  return number;
}

/// Refuses a setting that libllama's graph for the family does not follow.
void require(const Json& config, std::string_view key, const Json& supported) {
  const Json& value = member(config, key);
  if (!value.is_null() && value != supported) {
    fail(ErrorKind::kBadModel, "config.json has {} = {}, but only {} is supported", key,
         value.dump(), supported.dump());
  }
}

/// Llama 3.1's long context: each rotary frequency is divided by a factor from 1 to `factor`.
std::vector<float> llama3_rope_factors(const Json& rope, double base, std::int64_t head_size) {
  const double factor = member_or(rope, "factor", 8.0);
  const double low = member_or(rope, "low_freq_factor", 1.0);
  const double high = member_or(rope, "high_freq_factor", 4.0);
  const double length = member_or(rope, "original_max_position_embeddings", 8192.0);
  std::vector<float> factors;
  for (std::int64_t i = 0; i < head_size; i += 2) {
    const double wavelength =
        2 * std::numbers::pi *
        std::pow(base, static_cast<double>(i) / static_cast<double>(head_size));
    const double kept =
        std::clamp(((length / wavelength) - low) / std::max(high - low, 1e-9), 0.0, 1.0);
    factors.push_back(static_cast<float>(1 / (((1 - kept) / factor) + kept)));
  }
  return factors;
}

void describe_rope(const Json& config, const GgufHeader& header, Description& description) {
  // transformers 5 moved the base and the scaling into rope_parameters.
  const Json& parameters = member(config, "rope_parameters");
  const Json& rope = parameters.is_null() ? member(config, "rope_scaling") : parameters;
  const double base = member_or(rope, "rope_theta", member_or(config, "rope_theta", 10000.0));
  header.set_real("llama.rope.freq_base", base);
  header.set_integer("llama.rope.dimension_count", description.head_size);

  const auto type = member_or(rope, "rope_type", member_or<std::string>(rope, "type", "default"));
  if (type == "llama3") {
    description.computed_tensors["rope_freqs.weight"] =
        llama3_rope_factors(rope, base, description.head_size);
  } else if (type == "linear") {
    header.set_text("llama.rope.scaling.type", "linear");
    header.set_real("llama.rope.scaling.factor", member_or(rope, "factor", 1.0));
  } else if (type != "default") {
    fail(ErrorKind::kBadModel, "the RoPE scaling '{}' in config.json is not supported", type);
  }
}

Description describe_llama(const Json& config, const GgufHeader& header) {
  require(config, "hidden_act", "silu");
  require(config, "sliding_window", nullptr);
  const std::int64_t width = count(config, "hidden_size");
  const std::int64_t heads = count(config, "num_attention_heads");
  Description description{count(config, "head_dim", width / heads),
                          member_or(config, "tie_word_embeddings", false)};
  if (description.head_size % 2 != 0 || description.head_size > 4096) {
    fail(ErrorKind::kBadModel, "config.json gives attention heads of size {}",
         description.head_size);
  }
  header.set_text("general.architecture", "llama");
  header.set_integer("llama.block_count", count(config, "num_hidden_layers"));
  header.set_integer("llama.context_length", count(config, "max_position_embeddings"));
  header.set_integer("llama.embedding_length", width);
  header.set_integer("llama.feed_forward_length", count(config, "intermediate_size"));
  header.set_integer("llama.attention.head_count", heads);
  header.set_integer("llama.attention.head_count_kv", count(config, "num_key_value_heads", heads));
  header.set_integer("llama.attention.key_length", description.head_size);
  header.set_integer("llama.attention.value_length", description.head_size);
  header.set_real("llama.attention.layer_norm_rms_epsilon",
                  member_or(config, "rms_norm_eps", 1e-6));
  describe_rope(config, header, description);
  return description;
}

Description describe_gpt2(const Json& config, const GgufHeader& header) {
  require(config, "activation_function", "gelu_new");
  require(config, "scale_attn_weights", true);
  require(config, "scale_attn_by_inverse_layer_idx", false);
  const std::int64_t width = count(config, "n_embd");
  header.set_text("general.architecture", "gpt2");
  header.set_integer("gpt2.block_count", count(config, "n_layer"));
  header.set_integer("gpt2.context_length", count(config, "n_positions"));
  header.set_integer("gpt2.embedding_length", width);
  header.set_integer("gpt2.feed_forward_length", count(config, "n_inner", 4 * width));
  header.set_integer("gpt2.attention.head_count", count(config, "n_head"));
  header.set_real("gpt2.attention.layer_norm_epsilon",
                  member_or(config, "layer_norm_epsilon", 1e-5));
  return {.tied_embeddings = member_or(config, "tie_word_embeddings", true)};
}

constexpr auto kLlamaRules = std::to_array<TensorRule>({
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"layers.#.input_layernorm", "blk.#.attn_norm"},
    {"layers.#.self_attn.q_proj", "blk.#.attn_q", Reorder::kRotaryPairs},
    {"layers.#.self_attn.k_proj", "blk.#.attn_k", Reorder::kRotaryPairs},
    {"layers.#.self_attn.v_proj", "blk.#.attn_v"},
    {"layers.#.self_attn.o_proj", "blk.#.attn_output"},
    {"layers.#.self_attn.rotary_emb", ""},
    {"layers.#.post_attention_layernorm", "blk.#.ffn_norm"},
    {"layers.#.mlp.gate_proj", "blk.#.ffn_gate"},
    {"layers.#.mlp.up_proj", "blk.#.ffn_up"},
    {"layers.#.mlp.down_proj", "blk.#.ffn_down"},
});

constexpr auto kGpt2Rules = std::to_array<TensorRule>({
    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"ln_f", "output_norm"},
    {"lm_head", "output"},
    {"h.#.ln_1", "blk.#.attn_norm"},
    {"h.#.attn", ""},
    {"h.#.attn.c_attn", "blk.#.attn_qkv", Reorder::kTranspose},
    {"h.#.attn.c_proj", "blk.#.attn_output", Reorder::kTranspose},
    {"h.#.ln_2", "blk.#.ffn_norm"},
    {"h.#.mlp.c_fc", "blk.#.ffn_up", Reorder::kTranspose},
    {"h.#.mlp.c_proj", "blk.#.ffn_down", Reorder::kTranspose},
});

constexpr auto kFamilies = std::to_array<Family>({
    {"llama", "model.", kLlamaRules, describe_llama},
    {"mistral", "model.", kLlamaRules, describe_llama},
    {"gpt2", "transformer.", kGpt2Rules, describe_gpt2},
});

}  // namespace

const Family& find_family(const Json& config) {
  const auto type = member_or<std::string>(config, "model_type", "");
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.model_type == type) return family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.model_type);
  }
  fail(ErrorKind::kBadModel,
       "safetensors of the model type '{}' cannot be imported (these can: {}); use a GGUF file of "
       "it",
       type, known);
}

}  // namespace baton
