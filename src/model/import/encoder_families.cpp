#include "model/import/encoder_families.h"

#include <llama.h>

#include <cmath>

#include "base/fail.h"

namespace baton {
namespace {

Description describe_t5(const SortedJson& config, const GgufHeader& header) {
  // libllama has these built in, and tells the two kinds of feed-forward layer by their tensors.
  require(config, "relative_attention_max_distance", 128);
  if (member(config, "feed_forward_proj") != "gated-gelu")
    require(config, "feed_forward_proj", "relu");
  const std::int64_t layers = count(config, "num_layers");
  require(config, "num_decoder_layers", layers);
  const std::int64_t width = count(config, "d_model");
  header.set_text("general.architecture", "t5");
  header.set_integer("t5.block_count", layers);
  header.set_integer("t5.context_length", count(config, "n_positions", 512));
  header.set_integer("t5.embedding_length", width);
  header.set_integer("t5.feed_forward_length", count(config, "d_ff"));
  header.set_integer("t5.attention.head_count", count(config, "num_heads"));
  header.set_integer("t5.attention.key_length", count(config, "d_kv"));
  header.set_integer("t5.attention.value_length", count(config, "d_kv"));
  header.set_integer("t5.attention.relative_buckets_count",
                     count(config, "relative_attention_num_buckets", 32));
  header.set_real("t5.attention.layer_norm_rms_epsilon",
                  member_or(config, "layer_norm_epsilon", 1e-6));
  header.set_integer("t5.decoder_start_token_id", member_or(config, "decoder_start_token_id", 0));
  // The first T5 models tie their output layer, and scale what goes into it.
  const bool is_tied =
      member_or(config, "scale_decoder_outputs", member_or(config, "tie_word_embeddings", true));
  return {.tied_embeddings = is_tied,
          .output_scale = is_tied ? 1 / std::sqrt(static_cast<float>(width)) : 1};
}

enum llama_pooling_type pooling_of(const SortedJson& pooling) {
  static const std::map<std::string, enum llama_pooling_type> kModes = {
      {"mean", LLAMA_POOLING_TYPE_MEAN},
      {"mean_tokens", LLAMA_POOLING_TYPE_MEAN},
      {"cls", LLAMA_POOLING_TYPE_CLS},
      {"cls_token", LLAMA_POOLING_TYPE_CLS},
      {"lasttoken", LLAMA_POOLING_TYPE_LAST}};
  if (pooling.is_null()) return LLAMA_POOLING_TYPE_MEAN;
  // Older releases have a switch for each mode, and the modes that are on are joined.
  constexpr std::string_view kSwitch = "pooling_mode_";
  auto mode = member_or<std::string>(pooling, "pooling_mode", "");
  for (const auto& [key, value] : pooling.items()) {
    if (key.starts_with(kSwitch) && value == true)
      mode += (mode.empty() ? "" : " and ") + key.substr(kSwitch.size());
  }
  if (!kModes.contains(mode))
    fail(ErrorKind::kBadModel, "the pooling '{}' is not supported; mean, cls and last are", mode);
  return kModes.at(mode);
}

Description describe_bert(const SortedJson& config, const GgufHeader& header) {
  require(config, "hidden_act", "gelu");
  require(config, "position_embedding_type", "absolute");
  require(config, "is_decoder", false);
  const bool classifies =
      member(config, "architectures") == SortedJson::array({"BertForSequenceClassification"});
  if (classifies && member(config, "id2label").size() != 1)
    fail(ErrorKind::kBadModel, "it has several labels, and a model that reranks has one score");
  header.set_text("general.architecture", "bert");
  header.set_integer("bert.block_count", count(config, "num_hidden_layers"));
  header.set_integer("bert.context_length", count(config, "max_position_embeddings"));
  header.set_integer("bert.embedding_length", count(config, "hidden_size"));
  header.set_integer("bert.feed_forward_length", count(config, "intermediate_size"));
  header.set_integer("bert.attention.head_count", count(config, "num_attention_heads"));
  header.set_real("bert.attention.layer_norm_epsilon", member_or(config, "layer_norm_eps", 1e-12));
  header.set_flag("bert.attention.causal", false);
  header.set_integer("bert.pooling_type",
                     classifies ? LLAMA_POOLING_TYPE_RANK : pooling_of(member(config, "pooling")));
  header.set_integer("tokenizer.ggml.token_type_count", count(config, "type_vocab_size", 2));
  return {.generates = false, .classifies = classifies};
}

constexpr auto kT5Rules = std::to_array<TensorRule>({
    {"shared", "token_embd"},
    {"encoder.embed_tokens", ""},
    {"decoder.embed_tokens", ""},
    {"lm_head", "output"},
    {"encoder.final_layer_norm", "enc.output_norm"},
    {"encoder.block.#.layer.0.layer_norm", "enc.blk.#.attn_norm"},
    {"encoder.block.#.layer.0.SelfAttention.q", "enc.blk.#.attn_q"},
    {"encoder.block.#.layer.0.SelfAttention.k", "enc.blk.#.attn_k"},
    {"encoder.block.#.layer.0.SelfAttention.v", "enc.blk.#.attn_v"},
    {"encoder.block.#.layer.0.SelfAttention.o", "enc.blk.#.attn_o"},
    {"encoder.block.#.layer.0.SelfAttention.relative_attention_bias", "enc.blk.#.attn_rel_b"},
    {"encoder.block.#.layer.1.layer_norm", "enc.blk.#.ffn_norm"},
    {"encoder.block.#.layer.1.DenseReluDense.wi", "enc.blk.#.ffn_up"},
    {"encoder.block.#.layer.1.DenseReluDense.wi_0", "enc.blk.#.ffn_gate"},
    {"encoder.block.#.layer.1.DenseReluDense.wi_1", "enc.blk.#.ffn_up"},
    {"encoder.block.#.layer.1.DenseReluDense.wo", "enc.blk.#.ffn_down"},
    {"decoder.final_layer_norm", "dec.output_norm", Change::kOutputScale},
    {"decoder.block.#.layer.0.layer_norm", "dec.blk.#.attn_norm"},
    {"decoder.block.#.layer.0.SelfAttention.q", "dec.blk.#.attn_q"},
    {"decoder.block.#.layer.0.SelfAttention.k", "dec.blk.#.attn_k"},
    {"decoder.block.#.layer.0.SelfAttention.v", "dec.blk.#.attn_v"},
    {"decoder.block.#.layer.0.SelfAttention.o", "dec.blk.#.attn_o"},
    {"decoder.block.#.layer.0.SelfAttention.relative_attention_bias", "dec.blk.#.attn_rel_b"},
    {"decoder.block.#.layer.1.layer_norm", "dec.blk.#.cross_attn_norm"},
    {"decoder.block.#.layer.1.EncDecAttention.q", "dec.blk.#.cross_attn_q"},
    {"decoder.block.#.layer.1.EncDecAttention.k", "dec.blk.#.cross_attn_k"},
    {"decoder.block.#.layer.1.EncDecAttention.v", "dec.blk.#.cross_attn_v"},
    {"decoder.block.#.layer.1.EncDecAttention.o", "dec.blk.#.cross_attn_o"},
    {"decoder.block.#.layer.1.EncDecAttention.relative_attention_bias", ""},
    {"decoder.block.#.layer.2.layer_norm", "dec.blk.#.ffn_norm"},
    {"decoder.block.#.layer.2.DenseReluDense.wi", "dec.blk.#.ffn_up"},
    {"decoder.block.#.layer.2.DenseReluDense.wi_0", "dec.blk.#.ffn_gate"},
    {"decoder.block.#.layer.2.DenseReluDense.wi_1", "dec.blk.#.ffn_up"},
    {"decoder.block.#.layer.2.DenseReluDense.wo", "dec.blk.#.ffn_down"},
});

constexpr auto kBertRules = std::to_array<TensorRule>({
    // The embeddings' `position_ids`.
    {"embeddings", ""},
    {"embeddings.word_embeddings", "token_embd"},
    {"embeddings.position_embeddings", "position_embd"},
    {"embeddings.token_type_embeddings", "token_types"},
    {"embeddings.LayerNorm", "token_embd_norm"},
    {"encoder.layer.#.attention.self.query", "blk.#.attn_q"},
    {"encoder.layer.#.attention.self.key", "blk.#.attn_k"},
    {"encoder.layer.#.attention.self.value", "blk.#.attn_v"},
    {"encoder.layer.#.attention.output.dense", "blk.#.attn_output"},
    {"encoder.layer.#.attention.output.LayerNorm", "blk.#.attn_output_norm"},
    {"encoder.layer.#.intermediate.dense", "blk.#.ffn_up"},
    {"encoder.layer.#.output.dense", "blk.#.ffn_down"},
    {"encoder.layer.#.output.LayerNorm", "blk.#.layer_output_norm"},
    {"pooler.dense", "cls"},
    {"classifier", "cls.output"},
});

/// Encoders' inputs are rounded to 8 bits for quantized weights, which changes answers and
/// rankings.
constexpr auto kEncoderFamilies = std::to_array<Family>({
    {"t5", {kT5Rules}, describe_t5, GGML_TYPE_F16},
    {"bert", {kBertRules}, describe_bert, GGML_TYPE_F16},
});

}  // namespace

std::span<const Family> encoder_families() { return kEncoderFamilies; }

}  // namespace baton
