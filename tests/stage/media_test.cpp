#include <llama-cpp.h>

#include <deque>
#include <numeric>

#include "model/embeddings.h"
#include "model/llama_runtime.h"
#include "stage/cut_checker.h"
#include "stage/stage.h"
#include "support/testing.h"

namespace baton {
namespace {

struct MediaCase {
  const char* model;
  int columns;
  bool is_causal;
};

/// Three tokens, an image of twelve rows, and two tokens.
class Media : public testing::TestWithParam<MediaCase> {
 protected:
  static constexpr int kRows = 12;

  Media() {
    Dice dice(1);
    for (float& value : image) value = dice.normal();
  }

  /// The last logits from libllama alone, driven as its own tools drive it.
  std::vector<float> expected() {
    const LlamaGuard quiet;
    const llama_model_ptr whole(
        llama_model_load_from_file(model.path().c_str(), cpu_model_params()));
    const llama_context_ptr context(
        llama_init_from_model(whole.get(), context_params(limits, compute)));
    EXPECT_EQ(llama_decode(context.get(), llama_batch_get_one(before.data(), 3)), 0);
    const int columns = GetParam().columns;
    std::vector<llama_pos> positions(std::size_t{4} * kRows);
    for (int i = 0; i < kRows; ++i) {
      positions[i] = columns > 0 ? 3 : 3 + i;
      if (columns == 0) continue;
      positions[kRows + i] = 3 + (i / columns);
      positions[(2 * kRows) + i] = 3 + (i % columns);
    }
    llama_set_causal_attn(context.get(), GetParam().is_causal);
    std::vector<std::int8_t> none(kRows);
    EXPECT_EQ(llama_decode(context.get(), {.n_tokens = kRows,
                                           .embd = image.data(),
                                           .pos = positions.data(),
                                           .logits = none.data()}),
              0);
    llama_set_causal_attn(context.get(), true);
    std::iota(positions.begin(), positions.end(),
              3 + (columns > 0 ? std::max(columns, kRows / columns) : kRows));
    EXPECT_EQ(llama_decode(context.get(),
                           {.n_tokens = 2, .token = after.data(), .pos = positions.data()}),
              0);
    const float* const logits = llama_get_logits_ith(context.get(), -1);
    return {logits, logits + model.vocabulary_size()};
  }

  std::vector<float> run(int sequence, int first, int count, Step step) {
    for (int i = 0; i < count; ++i) {
      step.rows.push_back({SequenceId{sequence}, Position{first + i}, first + i == 3 + kRows + 1});
    }
    if (!step.media) step.values = look_up_embeddings(model, step.tokens);
    for (Stage& stage : stages) stage.run(step);
    return step.values;
  }

  const ModelFile model{zoo_model(GetParam().model)};
  const StageLimits limits{.context_tokens = 256, .sequences = 2, .step_rows = 32};
  const ComputeOptions compute{.threads = 1, .gpu_layers = 0, .kernels = false};
  std::vector<Token> before = {7, 8, 9};
  std::vector<Token> after = {10, 11};
  std::vector<float> image = std::vector<float>(std::size_t{kRows} * model.media_width());
  std::deque<Stage> stages;
};

TEST_P(Media, CrossesCutsBitForBitAndCanBeForkedAtItsEnd) {
  CutChecker checker(model, limits.step_rows);
  for (const LayerRange layers : {LayerRange{0, 4}, {4, 8}, {8, 12}}) {
    const CheckedSlice& slice = checker.slice(layers);
    stages.emplace_back(slice.bytes, slice.seams, limits, compute);
  }
  run(0, 0, 3, {.tokens = before});
  const MediaSpan span{3, kRows, GetParam().columns, GetParam().is_causal};
  run(0, 3, kRows, {.media = span, .values = image});
  const CacheOp fork{CacheOp::Kind::kFork, SequenceId{1}, SequenceId{0}, span.end()};
  EXPECT_EQ(run(1, span.end(), 2, {.ops = {fork}, .tokens = after}), expected());
}

INSTANTIATE_TEST_SUITE_P(, Media,
                         testing::Values(MediaCase{"llama", 0, true}, MediaCase{"gemma3", 0, false},
                                         MediaCase{"qwen2vl", 4, true},
                                         MediaCase{"qwen3vl", 2, true},
                                         MediaCase{"qwen35", 6, true}),
                         [](const auto& one) { return test_name(one.param.model); });

}  // namespace
}  // namespace baton
