#include "model/import/families.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "model/import/encoder_families.h"
#include "model/overrides.h"

namespace baton {
namespace {

/// Llama 3.1's long context: each rotary frequency is divided by a factor from 1 to `factor`.
std::vector<float> llama3_rope_factors(const SortedJson& rope, double base,
                                       std::int64_t head_size) {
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

/// transformers 5 moved the base and the scaling into rope_parameters.
const SortedJson& rope_of(const SortedJson& config) {
  const SortedJson& parameters = member(config, "rope_parameters");
  return parameters.is_null() ? member(config, "rope_scaling") : parameters;
}

void describe_yarn(const std::string& architecture, const SortedJson& config,
                   const SortedJson& rope, const GgufHeader& header) {
  require(rope, "truncate", true);
  const std::int64_t length = count(config, "max_position_embeddings");
  const std::int64_t original = count(rope, "original_max_position_embeddings", length);
  const double factor =
      member_or(rope, "factor", static_cast<double>(length) / static_cast<double>(original));
  ModelChanges changes;
  changes.rope = {.scaling = "yarn",
                  .scale = factor,
                  .original_context = original,
                  .yarn_beta_fast = member_or(rope, "beta_fast", 32.0F),
                  .yarn_beta_slow = member_or(rope, "beta_slow", 1.0F)};
  apply_changes(changes, header.get());
  // libllama's attention factor multiplies the usual one, which transformers' replaces.
  const auto usual = [&](double weight) {
    return 1 + (0.1 * weight * std::log(std::max(factor, 1.0)));
  };
  const double own = member_or(rope, "mscale", 0.0);
  const double all = member_or(rope, "mscale_all_dim", 0.0);
  const double attention = member_or(rope, "attention_factor",
                                     own != 0 && all != 0 ? usual(own) / usual(all) : usual(1));
  header.set_real(architecture + ".rope.scaling.attn_factor", attention / usual(1));
}

void describe_rope(const std::string& architecture, const SortedJson& config,
                   const SortedJson& rope, const GgufHeader& header, Description& description) {
  for (const SortedJson* part : {&config, &rope}) require(*part, "partial_rotary_factor", 1);
  const double base = member_or(rope, "rope_theta", member_or(config, "rope_theta", 10000.0));
  header.set_real(architecture + ".rope.freq_base", base);
  header.set_integer(architecture + ".rope.dimension_count", description.head_size);

  const auto type = member_or(rope, "rope_type", member_or<std::string>(rope, "type", "default"));
  if (type == "llama3" && architecture == "llama") {
    description.computed_tensors["rope_freqs.weight"] =
        llama3_rope_factors(rope, base, description.head_size);
  } else if (type == "linear") {
    header.set_text(architecture + ".rope.scaling.type", "linear");
    header.set_real(architecture + ".rope.scaling.factor", member_or(rope, "factor", 1.0));
  } else if (type == "yarn") {
    describe_yarn(architecture, config, rope, header);
  } else if (type != "default") {
    fail(ErrorKind::kBadModel, "the RoPE scaling '{}' in config.json is not supported", type);
  }
}

/// What the families that are shaped like Llama share.
Description describe_decoder(const std::string& architecture, const SortedJson& config,
                             const GgufHeader& header) {
  const std::int64_t width = count(config, "hidden_size");
  const std::int64_t heads = count(config, "num_attention_heads");
  Description description{count(config, "head_dim", width / heads),
                          member_or(config, "tie_word_embeddings", false)};
  if (description.head_size % 2 != 0 || description.head_size > 4096) {
    fail(ErrorKind::kBadModel, "config.json gives attention heads of size {}",
         description.head_size);
  }
  header.set_text("general.architecture", architecture);
  const auto set = [&](std::string_view key, std::int64_t value) {
    header.set_integer(fmt::format("{}.{}", architecture, key), value);
  };
  set("block_count", count(config, "num_hidden_layers"));
  set("context_length", count(config, "max_position_embeddings"));
  set("embedding_length", width);
  set("feed_forward_length", count(config, "intermediate_size"));
  set("attention.head_count", heads);
  set("attention.head_count_kv", count(config, "num_key_value_heads", heads));
  set("attention.key_length", description.head_size);
  set("attention.value_length", description.head_size);
  header.set_real(architecture + ".attention.layer_norm_rms_epsilon",
                  member_or(config, "rms_norm_eps", 1e-6));
  return description;
}

Description describe_llama(const SortedJson& config, const GgufHeader& header) {
  require(config, "hidden_act", "silu");
  Description description = describe_decoder("llama", config, header);
  describe_rope("llama", config, rope_of(config), header, description);
  // libllama's graph has no window, and so is right only until the window would slide.
  const std::int64_t length = count(config, "max_position_embeddings");
  if (const std::int64_t window = count(config, "sliding_window", length); window < length)
    header.set_integer("llama.context_length", window);
  return description;
}

Description describe_qwen(const SortedJson& config, const GgufHeader& header) {
  require(config, "hidden_act", "silu");
  require(config, "use_sliding_window", false);
  const auto architecture = config.at("model_type").get<std::string>();
  Description description = describe_decoder(architecture, config, header);
  describe_rope(architecture, config, rope_of(config), header, description);
  return description;
}

/// Refuses a list with a value for each layer unless all are `wanted(layer, value)`.
void require_of_layers(const SortedJson& config, std::string_view key, const auto& wanted,
                       std::string_view supported) {
  for (std::int64_t layer = 0; const SortedJson& value : member(config, key)) {
    if (!wanted(layer++, value)) {
      fail(ErrorKind::kBadModel,
           "config.json has {} in {}, but only {} can be imported; use a GGUF file of the model",
           value.dump(), key, supported);
    }
  }
}

/// Granite 4's type covers Mamba layers and experts too, but its small models have neither.
Description describe_granite(const SortedJson& config, const GgufHeader& header) {
  const bool is_fourth = config.at("model_type") != "granite";
  require(config, "hidden_act", "silu");
  require(config, "num_local_experts", 0);
  if (is_fourth && member(config, "layer_types").empty()) {
    fail(ErrorKind::kBadModel,
         "config.json has no layer_types, so all its layers are Mamba's; use a GGUF file of the "
         "model");
  }
  require_of_layers(
      config, "layer_types",
      [](std::int64_t /*layer*/, const SortedJson& type) {
        return type == "attention" || type == "full_attention";
      },
      "attention layers");
  Description description = describe_decoder("granite", config, header);
  describe_rope("granite", config, rope_of(config), header, description);
  if (is_fourth) {
    header.set_integer("granite.feed_forward_length",
                       count(config, "shared_intermediate_size", 1024));
    // libllama's switch for RoPE.
    header.set_flag("granite.rope.scaling.finetuned",
                    member(config, "position_embedding_type") == "rope");
  }
  for (const auto& [key, setting] : {std::pair("attention.scale", "attention_multiplier"),
                                     {"embedding_scale", "embedding_multiplier"},
                                     {"residual_scale", "residual_multiplier"},
                                     {"logit_scale", "logits_scaling"}}) {
    header.set_real(fmt::format("granite.{}", key), member_or(config, setting, 1.0));
  }
  return description;
}

Description describe_smollm3(const SortedJson& config, const GgufHeader& header) {
  require(config, "hidden_act", "silu");
  require(config, "use_sliding_window", false);
  require(config, "no_rope_layer_interval", 4);
  require_of_layers(
      config, "no_rope_layers",
      [](std::int64_t layer, const SortedJson& has_rope) {
        return has_rope == (layer % 4 == 3 ? 0 : 1);
      },
      "models with every fourth layer without RoPE");
  Description description = describe_decoder("smollm3", config, header);
  description.tied_embeddings = member_or(config, "tie_word_embeddings", true);
  describe_rope("smollm3", config, rope_of(config), header, description);
  return description;
}

/// How often a layer attends to everything.
std::int64_t gemma_period(const SortedJson& config) {
  const SortedJson& types = member(config, "layer_types");
  if (!types.is_array()) return count(config, "sliding_window_pattern", 6);
  const std::int64_t period =
      1 + (std::ranges::find(types, SortedJson("full_attention")) - types.begin());
  for (std::int64_t layer = 0; layer < std::ssize(types); ++layer) {
    if ((types[layer] == "full_attention") != ((layer + 1) % period == 0))
      fail(ErrorKind::kBadModel, "layer_types in config.json do not repeat evenly");
  }
  return period;
}

Description describe_gemma3(const SortedJson& whole, const GgufHeader& header) {
  // The models that also see images leave out what transformers assumes.
  SortedJson config = {{"num_attention_heads", 8}, {"num_key_value_heads", 4},
                       {"head_dim", 256},          {"query_pre_attn_scalar", 256},
                       {"rope_theta", 1e6},        {"max_position_embeddings", 131072},
                       {"sliding_window", 4096},   {"tie_word_embeddings", true}};
  config.update(member(whole, "text_config").is_object() ? whole.at("text_config") : whole);
  require(config, "hidden_activation", "gelu_pytorch_tanh");
  require(config, "attn_logit_softcapping", nullptr);
  require(config, "use_bidirectional_attention", false);
  Description description = describe_decoder("gemma3", config, header);
  // libllama does not read the scale, and takes a model of 62 layers for the 27B.
  require(config, "query_pre_attn_scalar",
          count(config, "num_hidden_layers") == 62
              ? count(config, "hidden_size") / count(config, "num_attention_heads")
              : description.head_size);

  const SortedJson& rope = rope_of(config);
  const SortedJson& local = member(rope, "sliding_attention");
  require(local, "rope_type", "default");
  describe_rope("gemma3", config, local.is_null() ? rope : member(rope, "full_attention"), header,
                description);
  header.set_real(
      "gemma3.rope.freq_base_swa",
      member_or(local, "rope_theta", member_or(config, "rope_local_base_freq", 10000.0)));
  header.set_integer("gemma3.attention.sliding_window", count(config, "sliding_window"));
  header.set_integer("gemma3.attention.sliding_window_pattern", gemma_period(config));
  header.set_real("gemma3.final_logit_softcapping",
                  member_or(config, "final_logit_softcapping", 0.0));
  return description;
}

Description describe_gpt2(const SortedJson& config, const GgufHeader& header) {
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

constexpr auto kDecoderRules = std::to_array<TensorRule>({
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"layers.#.input_layernorm", "blk.#.attn_norm"},
    {"layers.#.self_attn.q_proj", "blk.#.attn_q"},
    {"layers.#.self_attn.k_proj", "blk.#.attn_k"},
    {"layers.#.self_attn.v_proj", "blk.#.attn_v"},
    {"layers.#.self_attn.o_proj", "blk.#.attn_output"},
    {"layers.#.self_attn.rotary_emb", ""},
    {"layers.#.post_attention_layernorm", "blk.#.ffn_norm"},
    {"layers.#.mlp.gate_proj", "blk.#.ffn_gate"},
    {"layers.#.mlp.up_proj", "blk.#.ffn_up"},
    {"layers.#.mlp.down_proj", "blk.#.ffn_down"},
});

constexpr auto kLlamaRules = std::to_array<TensorRule>({
    {"layers.#.self_attn.q_proj", "blk.#.attn_q", Change::kRotaryPairs},
    {"layers.#.self_attn.k_proj", "blk.#.attn_k", Change::kRotaryPairs},
});

constexpr auto kGraniteRules = std::to_array<TensorRule>({
    {"layers.#.shared_mlp.input_linear", "blk.#.ffn_gate", Change::kHalves, "blk.#.ffn_up"},
    {"layers.#.shared_mlp.output_linear", "blk.#.ffn_down"},
});

constexpr auto kQwen3Rules = std::to_array<TensorRule>({
    {"layers.#.self_attn.q_norm", "blk.#.attn_q_norm"},
    {"layers.#.self_attn.k_norm", "blk.#.attn_k_norm"},
});

constexpr auto kGemma3Rules = std::to_array<TensorRule>({
    {"norm", "output_norm", Change::kAddOne},
    {"layers.#.input_layernorm", "blk.#.attn_norm", Change::kAddOne},
    {"layers.#.self_attn.q_norm", "blk.#.attn_q_norm", Change::kAddOne},
    {"layers.#.self_attn.k_norm", "blk.#.attn_k_norm", Change::kAddOne},
    {"layers.#.post_attention_layernorm", "blk.#.post_attention_norm", Change::kAddOne},
    {"layers.#.pre_feedforward_layernorm", "blk.#.ffn_norm", Change::kAddOne},
    {"layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm", Change::kAddOne},
});

constexpr auto kGpt2Rules = std::to_array<TensorRule>({
    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"ln_f", "output_norm"},
    {"lm_head", "output"},
    {"h.#.ln_1", "blk.#.attn_norm"},
    {"h.#.attn", ""},
    {"h.#.attn.c_attn", "blk.#.attn_qkv", Change::kTranspose},
    {"h.#.attn.c_proj", "blk.#.attn_output", Change::kTranspose},
    {"h.#.ln_2", "blk.#.ffn_norm"},
    {"h.#.mlp.c_fc", "blk.#.ffn_up", Change::kTranspose},
    {"h.#.mlp.c_proj", "blk.#.ffn_down", Change::kTranspose},
});

constexpr auto kFamilies = std::to_array<Family>({
    {"llama", {kLlamaRules, kDecoderRules}, describe_llama},
    {"mistral", {kLlamaRules, kDecoderRules}, describe_llama},
    {"smollm3", {kLlamaRules, kDecoderRules}, describe_smollm3},
    {"granite", {kLlamaRules, kDecoderRules}, describe_granite},
    {"granitemoehybrid", {kGraniteRules, kLlamaRules, kDecoderRules}, describe_granite},
    {"qwen2", {kDecoderRules}, describe_qwen},
    {"qwen3", {kQwen3Rules, kDecoderRules}, describe_qwen},
    {"gemma3", {kGemma3Rules, kDecoderRules}, describe_gemma3},
    {"gemma3_text", {kGemma3Rules, kDecoderRules}, describe_gemma3},
    {"gpt2", {kGpt2Rules}, describe_gpt2},
});

}  // namespace

std::int64_t count(const SortedJson& config, std::string_view key, std::int64_t fallback) {
  const SortedJson& value = member(config, key);
  const std::int64_t number = value.is_number_integer() ? value.get<std::int64_t>() : 0;
  if (value.is_null() && fallback > 0) return fallback;
  if (number < 1 || number > (1 << 30)) {
    fail(ErrorKind::kBadModel, "'{}' in config.json must be a positive integer", key);
  }
  return number;
}

void require(const SortedJson& config, std::string_view key, const SortedJson& supported) {
  const SortedJson& value = member(config, key);
  if (!value.is_null() && value != supported) {
    fail(ErrorKind::kBadModel, "config.json has {} = {}, but only {} is supported", key,
         value.dump(), supported.dump());
  }
}

const Family& find_family(const SortedJson& config) {
  const auto type = member_or<std::string>(config, "model_type", "");
  std::string known;
  for (const auto families : {std::span<const Family>(kFamilies), encoder_families()}) {
    for (const Family& family : families) {
      if (family.model_type == type) return family;
      known += fmt::format("{}{}", known.empty() ? "" : ", ", family.model_type);
    }
  }
  fail(ErrorKind::kBadModel,
       "safetensors of the model type '{}' cannot be imported (these can: {}); use a GGUF file of "
       "it",
       type, known);
}

}  // namespace baton
