#include <llama-cpp.h>

#include <deque>
#include <numeric>

#include "llama/runtime.h"
#include "stage/cuts/cut_checker.h"
#include "stage/input_rows.h"
#include "stage/llama_stage.h"
#include "stage/survey.h"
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
    const llama_context_ptr context(llama_init_from_model(
        whole.get(), context_params(limits, compute, survey_slice(Slice(model, 1)).has_streams)));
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
    input.follow(step);
    if (stages.size() > 1) input.look_up(step);
    for (Stage& stage : stages) stage.run(step);
    return step.values;
  }

  const ModelFile model{zoo_model(GetParam().model)};
  const StageLimits limits{.context_tokens = 256, .sequences = 2, .step_rows = 32};
  const ComputeOptions compute{.threads = 1, .gpu_layers = 0, .kernels = false};
  std::vector<Token> before = {7, 8, 9};
  std::vector<Token> after = {10, 11};
  std::vector<float> image = std::vector<float>(std::size_t{kRows} * model.media_width());
  InputRows input{model};
  std::deque<LlamaStage> stages;
};

TEST_P(Media, CrossesCutsBitForBitAndCanBeForkedAtItsEnd) {
  // Some models still need the image, or rows that were looked up, after the first cut.
  for (const std::vector<int>& cuts : {std::vector{1, 4}, {4, 8}, {}}) {
    CutChecker checker(model, limits.step_rows);
    stages.clear();
    for (std::size_t i = 0; i <= cuts.size(); ++i) {
      const CheckedSlice slice = checker.slice(
          {i == 0 ? 0 : cuts[i - 1], i < cuts.size() ? cuts[i] : model.main_layers()});
      stages.emplace_back(slice.bytes, slice.cuts, limits, compute,
                          cuts.empty() ? &model : nullptr);
    }
    run(0, 0, 3, {.ops = {{CacheOp::Kind::kDrop, SequenceId{0}}}, .tokens = before});
    const MediaSpan span{3, kRows, GetParam().columns, GetParam().is_causal};
    run(0, 3, kRows, {.media = span, .values = image});
    const CacheOp fork{CacheOp::Kind::kFork, SequenceId{1}, SequenceId{0}, span.end()};
    EXPECT_EQ(run(1, span.end(), 2, {.ops = {fork}, .tokens = after}), expected());
  }
}

std::vector<MediaCase> media_cases() {
  std::vector<MediaCase> cases = {
      {"llama", 0, true},     {"gemma3", 0, false},    {"qwen2vl", 4, true},
      {"qwen3vl", 2, true},   {"qwen35", 6, true},     {"gemma3n", 0, true},
      {"gemma4", 0, false},   {"qwen4exp", 4, true},   {"kimi-k3", 0, true},
      {"glm5-next", 0, true}, {"minimax-m3", 0, true}, {"deepseek4", 0, true}};
  std::erase_if(cases, [](const MediaCase& one) { return if_known({one.model}).empty(); });
  // Builds before Kimi K3's route an image's rows in DeepSeek V4 by token ids, which they lack.
  if (if_known({"kimi-k3"}).empty()) {
    std::erase_if(cases,
                  [](const MediaCase& one) { return one.model == std::string("deepseek4"); });
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(, Media, testing::ValuesIn(media_cases()),
                         [](const auto& one) { return test_name(one.param.model); });

}  // namespace
}  // namespace baton
