#include <llama-cpp.h>

#include <cmath>
#include <deque>

#include "llama/runtime.h"
#include "stage/cuts/cut_checker.h"
#include "stage/input_rows.h"
#include "stage/llama_stage.h"
#include "support/testing.h"

namespace baton {
namespace {

const StageLimits kLimits{.context_tokens = 512, .sequences = 3, .step_rows = 64};

/// Three sequences, with their rows shuffled together, prefill beside decoding, and one restart.
std::vector<Step> interleaved_steps() {
  Dice dice(1);
  std::array<int, 3> lengths{};
  std::vector<Step> steps;
  for (const int rows : {40, 1, 3, 64, 2, 17, 0, 9, 1}) {
    Step& step = steps.emplace_back();
    if (rows == 0 || rows == 17) {
      step.ops.push_back({CacheOp::Kind::kDrop, SequenceId{1}});
      lengths[1] = 0;
    }
    for (int i = 0; i < rows; ++i) {
      const int sequence = dice.between(0, 2);
      step.rows.push_back({SequenceId{sequence}, Position{lengths[sequence]++},
                           rows != 17 && (rows < 4 || dice.one_in(5))});
      step.tokens.push_back(dice.between(0, 511));
    }
  }
  return steps;
}

/// All the logits of those steps, from stages that end at `cuts` and at the last layer.
std::vector<float> logits_of_stages(const ModelFile& model, std::vector<int> cuts, bool kernels) {
  cuts.push_back(model.main_layers());
  CutChecker checker(model, kLimits.step_rows);
  std::deque<LlamaStage> stages;
  int begin = 0;
  for (const int end : cuts) {
    const CheckedSlice slice = checker.slice({begin, end});
    stages.emplace_back(slice.bytes, slice.cuts, kLimits,
                        ComputeOptions{.threads = 2, .gpu_layers = 0, .kernels = kernels},
                        end == model.main_layers() ? &model : nullptr);
    begin = end;
  }
  std::vector<float> logits;
  for (InputRows input(model); Step& step : interleaved_steps()) {
    if (stages.size() > 1) {
      input.follow(step);
      input.look_up(step);
      step.tokens.clear();
    }
    for (Stage& stage : stages) stage.run(step);
    logits.insert(logits.end(), step.values.begin(), step.values.end());
  }
  return logits;
}

/// The same from libllama alone, as any other program would use it.
std::vector<float> logits_of_libllama(const std::filesystem::path& path) {
  const LlamaGuard quiet;
  std::array<ggml_backend_dev_t, 1> no_devices{};
  llama_model_params model_params = llama_model_default_params();
  model_params.devices = no_devices.data();
  const llama_model_ptr model(llama_model_load_from_file(path.c_str(), model_params));
  llama_context_params params = llama_context_default_params();
  params.n_ctx = kLimits.context_tokens;
  params.n_seq_max = kLimits.sequences;
  params.n_batch = params.n_ubatch = kLimits.step_rows;
  params.n_threads = params.n_threads_batch = 2;
  // libllama runs these two rightly only with a cache for each sequence.
  const std::string architecture = ModelFile(path).architecture();
  params.kv_unified = params.swa_full = architecture != "deepseek4" && architecture != "minimax-m3";
  if (!params.kv_unified) params.n_ctx *= params.n_seq_max;
  const llama_context_ptr context(llama_init_from_model(model.get(), params));

  std::vector<float> logits;
  llama_batch batch = llama_batch_init(kLimits.step_rows, 0, 1);
  for (const Step& step : interleaved_steps()) {
    for (const CacheOp& op : step.ops)
      llama_memory_seq_rm(llama_get_memory(context.get()), raw(op.sequence), -1, -1);
    batch.n_tokens = static_cast<int>(step.rows.size());
    for (int i = 0; i < batch.n_tokens; ++i) {
      batch.token[i] = step.tokens[i];
      batch.pos[i] = raw(step.rows[i].position);
      batch.n_seq_id[i] = 1;
      batch.seq_id[i][0] = raw(step.rows[i].sequence);
      batch.logits[i] = step.rows[i].sampled ? 1 : 0;
    }
    if (batch.n_tokens == 0) continue;
    EXPECT_EQ(llama_decode(context.get(), batch), 0);
    for (int i = 0; i < batch.n_tokens; ++i) {
      if (step.rows[i].sampled)
        std::copy_n(llama_get_logits_ith(context.get(), i), 512, std::back_inserter(logits));
    }
  }
  llama_batch_free(batch);
  return logits;
}

/// The largest difference, as a share of the largest logit. NaN if there is one.
float drift(const std::vector<float>& actual, const std::vector<float>& expected) {
  EXPECT_EQ(actual.size(), expected.size());
  EXPECT_GT(expected.size(), 10 * 512);
  float difference = 0;
  for (std::size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
    if (std::isnan(actual[i] - expected[i])) return actual[i] - expected[i];
    difference = std::max(difference, std::abs(actual[i] - expected[i]));
  }
  return difference / std::ranges::max(expected);
}

/// In the middle and at both ends, for two and three stages. Some stages have one layer, and so
/// only one kind.
std::vector<std::vector<int>> cuts_of(const ModelFile& model) {
  // Its later layers use the caches of layers 10 and 11.
  const int last = model.architecture() == "gemma4" ? 10 : 11;
  return {{6}, {1}, {last}, {4, 7}, {1, 2}};
}

std::string model_name(const testing::TestParamInfo<std::string>& model) {
  return test_name(model.param);
}

class Split : public testing::TestWithParam<std::string> {};

TEST_P(Split, GivesPlainLibllamasLogitsBitForBit) {
  const ModelFile model(zoo_model(GetParam()));
  const std::vector<float> whole = logits_of_libllama(model.path());
  EXPECT_EQ(drift(logits_of_stages(model, {}, false), whole), 0);
  for (const auto& cuts : cuts_of(model))
    EXPECT_EQ(drift(logits_of_stages(model, cuts, false), whole), 0) << cuts[0];
}

TEST_P(Split, GivesTheWholeModelsLogitsBitForBitOnTheKernels) {
  const ModelFile model(zoo_model(GetParam()));
  const std::vector<float> whole = logits_of_stages(model, {}, true);
  for (const auto& cuts : cuts_of(model))
    EXPECT_EQ(drift(logits_of_stages(model, cuts, true), whole), 0) << cuts[0];
}

TEST_P(Split, IsExactWithQuantizedWeightsInPanels) {
  const std::filesystem::path path = zoo_model(GetParam() + "-quantized");
  {
    const LlamaGuard quiet;
    llama_model_quantize_params params = llama_model_quantize_default_params();
    params.ftype = LLAMA_FTYPE_MOSTLY_Q4_0;
    ASSERT_EQ(llama_model_quantize(zoo_model(GetParam()).c_str(), path.c_str(), &params), 0);
  }
  const ModelFile model(path);
  EXPECT_EQ(drift(logits_of_stages(model, {4, 8}, true), logits_of_stages(model, {}, true)), 0);
}

INSTANTIATE_TEST_SUITE_P(, Split,
                         testing::ValuesIn(if_known(
                             {"llama",      "llama+tied",    "llama+experts", "qwen2",   "qwen3",
                              "gpt2",       "gemma3",        "gemma3+27b",    "qwen35",  "mamba2",
                              "qwen35+mtp", "qwen35moe+mtp", "gemma3n",       "gemma4",  "rwkv7",
                              "deepseek4",  "qwen4exp",      "glm5-next",     "glm-dsa", "kimi-k3",
                              "hy_v4",      "minimax-m3"})),
                         model_name);

class WholeModel : public testing::TestWithParam<std::string> {};

TEST_P(WholeModel, OnTheKernelsStaysWithinHalfAPercentOfLibllama) {
  const ModelFile model(zoo_model(GetParam()));
  EXPECT_LT(drift(logits_of_stages(model, {}, true), logits_of_libllama(model.path())), 0.005);
}

INSTANTIATE_TEST_SUITE_P(, WholeModel,
                         testing::Values("llama", "llama+tied", "qwen2", "qwen3", "gpt2", "gemma3",
                                         "gpt-oss", "mamba2", "qwen35"),
                         model_name);

class Batching : public testing::TestWithParam<std::string> {};

TEST_P(Batching, DoesNotChangeOneSequencesLogitsOnTheKernels) {
  const ModelFile model(zoo_model(GetParam()));
  const auto logits_in_steps_of = [&](int rows) {
    LlamaStage stage(model, kLimits, {.threads = 2, .gpu_layers = 0});
    std::vector<float> logits;
    for (int first = 0; first < 150; first += rows) {
      Step step;
      for (int position = first; position < first + rows; ++position) {
        step.rows.push_back({SequenceId{0}, Position{position}, true});
        step.tokens.push_back(position * 37 % 512);
      }
      stage.run(step);
      logits.insert(logits.end(), step.values.begin(), step.values.end());
    }
    return logits;
  };
  const std::vector<float> one_by_one = logits_in_steps_of(1);
  for (const int rows : {3, 50}) EXPECT_EQ(drift(logits_in_steps_of(rows), one_by_one), 0) << rows;
}

INSTANTIATE_TEST_SUITE_P(, Batching, testing::Values("llama", "llama+experts", "qwen3", "gpt2"),
                         model_name);

TEST(Stage, RefusesStepsThatWouldAbortLibllama) {
  const ModelFile model(zoo_model("gpt2"));
  CutChecker checker(model, kLimits.step_rows);
  const CheckedSlice slice = checker.slice({0, 2});
  LlamaStage stage(slice.bytes, slice.cuts, kLimits, {.threads = 1});
  const auto run = [&](int sequence, int position, std::size_t rows, std::size_t values) {
    return [=, &stage] {
      Step step{.rows = std::vector<Row>(rows, {SequenceId{sequence}, Position{position}}),
                .values = std::vector<float>(values)};
      stage.run(step);
    };
  };
  EXPECT_THAT(run(3, 0, 1, 256), fails_with(ErrorKind::kInvalidArgument, "unknown sequence"));
  EXPECT_THAT(run(0, 8192, 1, 256), fails_with(ErrorKind::kInvalidArgument, "position"));
  EXPECT_THAT(run(0, 0, 1, 255), fails_with(ErrorKind::kInvalidArgument, "one input for each row"));
  EXPECT_THAT(run(0, 0, 65, 65UL * 256), fails_with(ErrorKind::kInvalidArgument, "too many rows"));
  EXPECT_NO_THROW(run(0, 0, 1, 256)());
}

}  // namespace
}  // namespace baton
