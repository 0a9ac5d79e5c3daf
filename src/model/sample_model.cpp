#include "model/sample_model.h"

#include <array>
#include <random>

#include "base/fail.h"
#include "base/file.h"
#include "model/gguf_header.h"

namespace baton {

void write_sample_model(const std::filesystem::path& path, int experts) {
  constexpr std::int64_t kWidth = 128;
  GgufHeader header;
  header.set_text("general.architecture", "llama");
  header.set_text("tokenizer.ggml.model", "no_vocab");
  for (const char* size :
       {"vocab_size", "context_length", "embedding_length", "feed_forward_length"})
    header.set_integer(fmt::format("llama.{}", size), kWidth);
  header.set_integer("llama.block_count", kSampleLayers);
  header.set_integer("llama.attention.head_count", 2);
  header.set_real("llama.attention.layer_norm_rms_epsilon", 1e-5);
  for (const char* key : {"llama.expert_count", "llama.expert_used_count"})
    header.set_integer(key, experts);

  std::string weights;
  std::mt19937 dice(1);  // NOLINT(bugprone-random-generator-seed): every run tests the same model.
  const auto add = [&](const std::string& name, std::int64_t rows, std::int64_t matrices = 1) {
    const bool is_norm = rows == 1;
    const ggml_type type = rows == kWidth ? GGML_TYPE_Q8_0 : GGML_TYPE_F32;
    std::vector<float> values(static_cast<std::size_t>(kWidth * rows * matrices));
    for (float& value : values)
      value = std::normal_distribution(is_norm ? 1.0F : 0.0F, 0.05F)(dice);
    const std::uint64_t offset =
        header.add_tensor(name + ".weight", type, std::array{kWidth, rows, matrices});
    weights.resize(header.data_bytes());
    ggml_quantize_chunk(type, values.data(), &weights[offset], 0, rows * matrices, kWidth, nullptr);
  };
  add("token_embd", kWidth);
  add("output_norm", 1);
  add("output", kWidth);
  for (int layer = 0; layer < kSampleLayers; ++layer) {
    const std::string block = fmt::format("blk.{}.", layer);
    for (const char* name : {"attn_norm", "ffn_norm"}) add(block + name, 1);
    for (const char* name : {"attn_q", "attn_k", "attn_v", "attn_output"})
      add(block + name, kWidth);
    for (const char* name : {"ffn_gate", "ffn_up", "ffn_down"})
      add(block + name + (experts > 0 ? "_exps" : ""), kWidth, std::max(experts, 1));
    if (experts > 0) add(block + "ffn_gate_inp", experts);
  }
  const File file = File::append_to(path);
  file.clear();
  file.append(header.serialize() + weights);
}

}  // namespace baton
