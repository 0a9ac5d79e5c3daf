// baton_self_test FILE
//
// The build runs this to show that Baton works on the llama.cpp that it was linked with, since it
// relies on more of that than its headers promise. It writes a small model to the file, splits it
// in three, and compares the logits with those of libllama alone. Then it restores its KV cache.

#include <array>
#include <filesystem>
#include <iostream>
#include <random>

#include "base/fail.h"
#include "llama/runtime.h"
#include "llama/versions.h"
#include "model/gguf_header.h"
#include "stage/verifier.h"

namespace baton {
namespace {

constexpr int kLayers = 3;
constexpr std::int64_t kWidth = 128;

void write_model(const std::filesystem::path& path) {
  GgufHeader header;
  header.set_text("general.architecture", "llama");
  header.set_text("tokenizer.ggml.model", "no_vocab");
  for (const char* size :
       {"vocab_size", "context_length", "embedding_length", "feed_forward_length"})
    header.set_integer(fmt::format("llama.{}", size), kWidth);
  header.set_integer("llama.block_count", kLayers);
  header.set_integer("llama.attention.head_count", 2);
  header.set_real("llama.attention.layer_norm_rms_epsilon", 1e-5);

  std::string weights;
  std::mt19937 dice(1);  // NOLINT(bugprone-random-generator-seed): every run tests the same model.
  const auto add = [&](const std::string& name) {
    const bool is_norm = name.ends_with("norm");
    const ggml_type type = is_norm ? GGML_TYPE_F32 : GGML_TYPE_Q8_0;
    const std::array<std::int64_t, 2> shape = {kWidth, is_norm ? 1 : kWidth};
    std::vector<float> values(static_cast<std::size_t>(shape[0] * shape[1]));
    for (float& value : values) value = std::normal_distribution(is_norm ? 1.0F : 0.0F, 0.1F)(dice);
    const std::uint64_t offset = header.add_tensor(name + ".weight", type, shape);
    weights.resize(header.data_bytes());
    ggml_quantize_chunk(type, values.data(), &weights[offset], 0, shape[1], shape[0], nullptr);
  };
  for (const char* name : {"token_embd", "output_norm", "output"}) add(name);
  for (int layer = 0; layer < kLayers; ++layer) {
    for (const char* name : {"attn_norm", "attn_q", "attn_k", "attn_v", "attn_output", "ffn_norm",
                             "ffn_gate", "ffn_up", "ffn_down"}) {
      add(fmt::format("blk.{}.{}", layer, name));
    }
  }
  const File file = File::append_to(path);
  file.clear();
  file.append(header.serialize() + weights);
}

void test(const std::filesystem::path& path) {
  // The kernels round their inputs in another way than llama.cpp's do.
  constexpr float kDriftOfKernels = 0.05F;
  const LlamaGuard guard;
  write_model(path);
  const ModelFile model(path);
  CutChecker checker(model, Verifier::kStepRows);
  const std::array slices = {checker.slice({0, 1}), checker.slice({1, 2}), checker.slice({2, 3})};
  const Verifier verifier(model, Verifier::kStepRows + 8, 2);
  for (const bool kernels : {false, true}) {
    if (const float drift = verifier.drift(slices, kernels);
        !(drift <= (kernels ? kDriftOfKernels : 0))) {
      fail(ErrorKind::kInternal, "a split's logits on {} kernels are off by {:.2g} of the largest",
           kernels ? "Baton's" : "llama.cpp's", drift);
    }
  }
  if (!verifier.restores_exactly(slices))
    fail(ErrorKind::kInternal, "saving and restoring the KV cache changes the logits");
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: baton_self_test FILE");
  baton::test(std::filesystem::absolute(argv[1]));
} catch (const std::exception& error) {
  std::cerr << "error: the self-test fails on llama.cpp " << baton::llama_build() << ": "
            << error.what() << '\n';
  return 1;
}
