#include "stage/speed.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <vector>

#include "base/composite_source.h"
#include "base/fail.h"
#include "base/machine.h"
#include "base/memory.h"
#include "base/sha256.h"
#include "base/types.h"
#include "llama/runtime.h"
#include "model/gguf_header.h"
#include "model/model_file.h"
#include "stage/llama_stage.h"

namespace baton {
namespace {

/// A layer takes 34 MB.
constexpr std::int64_t kProbeWidth = 2048;
constexpr std::int64_t kProbeHidden = 4 * kProbeWidth;
constexpr std::int64_t kProbeKeys = kProbeWidth / 4;
constexpr int kProbeRows = 32;

struct ProbeMatrix {
  std::string_view name;
  std::array<std::int64_t, 2> shape;
};

constexpr auto kProbeMatrices = std::to_array<ProbeMatrix>({
    {"attn_q", {kProbeWidth, kProbeWidth}},
    {"attn_k", {kProbeWidth, kProbeKeys}},
    {"attn_v", {kProbeWidth, kProbeKeys}},
    {"attn_output", {kProbeWidth, kProbeWidth}},
    {"ffn_gate", {kProbeWidth, kProbeHidden}},
    {"ffn_up", {kProbeWidth, kProbeHidden}},
    {"ffn_down", {kProbeHidden, kProbeWidth}},
});

CompositeSource probe_model(int layers) {
  GgufHeader header;
  header.set_text("general.architecture", "llama");
  header.set_text("tokenizer.ggml.model", "no_vocab");
  header.set_integer("llama.vocab_size", kProbeRows);
  header.set_integer("llama.block_count", layers);
  header.set_integer("llama.context_length", kProbeRows);
  header.set_integer("llama.embedding_length", kProbeWidth);
  header.set_integer("llama.feed_forward_length", kProbeHidden);
  header.set_integer("llama.attention.head_count", 32);
  header.set_integer("llama.attention.head_count_kv", 8);
  header.set_real("llama.attention.layer_norm_rms_epsilon", 1e-5);
  const std::array<std::int64_t, 2> table = {kProbeWidth, kProbeRows};
  header.add_tensor(std::string(kEmbeddingTensor), GGML_TYPE_Q4_0, table);
  header.add_tensor("output_norm.weight", GGML_TYPE_F32, std::span(table).first(1));
  for (int layer = 0; layer < layers; ++layer) {
    const auto name = [&](std::string_view part) {
      return fmt::format("blk.{}.{}.weight", layer, part);
    };
    for (const char* norm : {"attn_norm", "ffn_norm"})
      header.add_tensor(name(norm), GGML_TYPE_F32, std::span(table).first(1));
    for (const ProbeMatrix& matrix : kProbeMatrices)
      header.add_tensor(name(matrix.name), GGML_TYPE_Q4_0, matrix.shape);
  }
  const std::string bytes = header.serialize();
  return {bytes, {}, bytes.size() + header.data_bytes()};
}

/// The median of a few steps. The best would promise more than a busy machine gives.
double step_seconds(Stage& stage, int rows) {
  using namespace std::chrono_literals;
  std::vector<Clock::duration> times;
  const Clock::time_point deadline = Clock::now() + 100ms;
  while (times.size() < 2 || Clock::now() < deadline) {
    Step step{.ops = {{CacheOp::Kind::kDrop, SequenceId{0}}}, .tokens = std::vector<Token>(rows)};
    for (int row = 0; row < rows; ++row) step.rows.push_back({SequenceId{0}, Position{row}, true});
    stage.run(step);
    times.push_back(step.times.back().rows);
  }
  std::ranges::sort(times);
  return in_seconds(times[(times.size() - 1) / 2]);
}

bool read_speeds(const std::filesystem::path& path, Capacity& capacity) {
  std::error_code error;
  const auto written = std::filesystem::last_write_time(path, error);
  if (error || std::filesystem::file_time_type::clock::now() - written > std::chrono::hours(24))
    return false;
  std::ifstream file(path);
  for (Speed* speed : {&capacity.cpu, &capacity.gpu}) {
    file >> speed->bytes_per_second >> speed->products_per_second;
    if (speed->bytes_per_second < 1 || speed->products_per_second < 1) return false;
  }
  // Without its line's end, the last number may have been cut short.
  return file.get() == '\n';
}

}  // namespace

Speed time_probe(ComputeOptions compute, int gpu_layers) {
  const LlamaGuard guard;
  compute.gpu_layers = gpu_layers;
  compute.tensor_overrides.clear();
  // A processor's cache would keep a good part of two layers.
  const int layers = gpu_layers == 0 ? 4 : 2;
  const CompositeSource model = probe_model(layers);
  LlamaStage stage(model, {}, {.context_tokens = 256, .sequences = 1, .step_rows = kProbeRows},
                   compute);
  std::int64_t weights = 0;
  for (const ProbeMatrix& matrix : kProbeMatrices)
    weights += layers * matrix.shape[0] * matrix.shape[1];
  return {static_cast<double>(model.size()) / step_seconds(stage, 1),
          static_cast<double>(weights * kProbeRows) / step_seconds(stage, kProbeRows)};
}

void measure_speeds(Capacity& capacity, const ComputeOptions& compute,
                    const std::filesystem::path& cache_dir, bool afresh) {
  const std::filesystem::path path = cache_dir_or_default(cache_dir) / "speeds" / "v1" /
                                     sha256(capacity.description).substr(0, 16);
  if (!afresh && read_speeds(path, capacity)) return;
  capacity.cpu = time_probe(compute, 0);
  capacity.gpu = capacity.gpus.empty() ? capacity.cpu : time_probe(compute, -1);
  return_freed_memory();
  // If this fails, it is only measured again.
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::ofstream(path) << fmt::format(
      "{} {} {} {}\n", capacity.cpu.bytes_per_second, capacity.cpu.products_per_second,
      capacity.gpu.bytes_per_second, capacity.gpu.products_per_second);
}

}  // namespace baton
