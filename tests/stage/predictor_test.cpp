#include "stage/predictor.h"

#include "llama/runtime.h"
#include "llama/versions.h"
#include "stage/batch.h"
#include "stage/cuts/cut_checker.h"
#include "stage/input_rows.h"
#include "stage/llama_stage.h"
#include "stage/survey.h"
#include "support/testing.h"

namespace baton {
namespace {

constexpr int kLength = 20;
constexpr std::size_t kVocabulary = 512;

/// The rows [begin, end) of a text whose token is 100 more than its position.
Step part(int sequence, int begin, int end) {
  Step step;
  for (int position = begin; position < end; ++position) {
    step.rows.push_back({SequenceId{sequence}, Position{position}, position == end - 1});
    step.tokens.push_back(100 + position);
  }
  return step;
}

/// The logits of a chain of two predictions, from libllama on the whole file.
std::vector<float> predicted_by_libllama(const std::filesystem::path& path) {
  const LlamaGuard quiet;
  llama_model_params model_params = cpu_model_params();
  load_no_weights(model_params, true);
  model_params.no_alloc = false;
  const llama_model_ptr model(llama_model_load_from_file(path.c_str(), model_params));
  llama_context_params params = llama_context_default_params();
  params.n_threads = params.n_threads_batch = 1;
  const llama_context_ptr trunk(llama_init_from_model(model.get(), params));
  params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
  const llama_context_ptr layer(llama_init_from_model(model.get(), params));
  keep_last_states(*trunk, false);
  keep_last_states(*layer, true);

  const Step text = part(0, 0, kLength);
  EXPECT_EQ(decode_rows(*trunk, text.rows, text.tokens, true), 0);
  std::vector<float> logits;
  std::vector<float> state(llama_model_n_embd_out(model.get()));
  for (int position = 0; position < kLength + 2; ++position) {
    const Step one = part(0, position, position + 1);
    EXPECT_EQ(decode_rows(*layer, one.rows, one.tokens, true, state.data()), 0);
    std::copy_n(position < kLength ? last_state(*trunk, position) : last_state(*layer, 0),
                state.size(), state.begin());
    if (position < kLength) continue;
    std::copy_n(llama_get_logits_ith(layer.get(), 0), kVocabulary, std::back_inserter(logits));
  }
  return logits;
}

class Prediction : public testing::TestWithParam<std::string> {};

TEST_P(Prediction, OnTheLastStageAndAfterAForkIsThatOfTheWholeModel) {
  const ModelFile model(zoo_model(GetParam()));
  const StageLimits limits{.context_tokens = 256, .sequences = 3, .step_rows = 64};
  CutChecker checker(model, limits.step_rows);
  const CheckedSlice start = checker.slice({0, 6});
  const CheckedSlice end = checker.slice({6, 12});
  LlamaStage first(start.bytes, start.cuts, limits, {.threads = 1});
  LlamaStage last(end.bytes, end.cuts, limits, {.threads = 1}, &model, true);
  InputRows input(model);
  const auto run = [&](Step step, std::vector<CacheOp> ops) {
    step.ops = std::move(ops);
    input.follow(step);
    input.look_up(step);
    first.run(step);
    last.run(step);
    return step;
  };
  run(part(0, 0, 12), {});
  run(part(0, 12, 15), {{CacheOp::Kind::kFork, SequenceId{2}, SequenceId{0}, 12}});
  std::vector<CacheOp> ops = {{CacheOp::Kind::kDrop, SequenceId{0}}};
  if (survey_slice(end.bytes).can_truncate) {
    // As after a wrong draft token.
    run(part(2, 12, 13), {});
    run(part(2, 13, 16), {});
    run(part(2, 13, 14), {{CacheOp::Kind::kTruncate, SequenceId{2}, {}, 13}});
  } else {
    run(part(2, 12, 14), {});
  }
  const Step step = run(part(2, 14, kLength), ops);

  std::vector<float> logits;
  last.predictor()->begin(step.rows.back(), step.states);
  for (const Token token : part(0, kLength, kLength + 2).tokens) {
    std::ranges::copy(last.predictor()->advance(token), std::back_inserter(logits));
  }
  const std::vector<float> expected = predicted_by_libllama(model.path());
  EXPECT_THAT(logits, testing::Pointwise(testing::FloatNear(0.005F * std::ranges::max(expected)),
                                         expected));
}

/// The logits of a chain of two predictions, from libllama on both whole files.
std::vector<float> assisted_by_libllama(const ModelFile& file) {
  const LlamaGuard quiet;
  llama_model_params model_params = cpu_model_params();
  load_no_weights(model_params, true);
  model_params.no_alloc = false;
  const llama_model_ptr model(llama_model_load_from_file(file.path().c_str(), model_params));
  const llama_model_ptr assistant(
      llama_model_load_from_file(file.assistant()->path().c_str(), model_params));
  llama_context_params params = llama_context_default_params();
  params.n_threads = params.n_threads_batch = 1;
  const llama_context_ptr trunk(llama_init_from_model(model.get(), params));
  params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
  share_cache(params, *trunk);
  const llama_context_ptr layers(llama_init_from_model(assistant.get(), params));
  keep_last_states(*trunk, false);
  keep_last_states(*layers, true);

  const Step text = part(0, 0, kLength);
  EXPECT_EQ(decode_rows(*trunk, text.rows, text.tokens, true), 0);
  std::vector<float> logits;
  std::vector<float> state(file.width());
  std::copy_n(last_state(*trunk, kLength - 1), state.size(), state.begin());
  for (const Token token : part(0, kLength, kLength + 2).tokens) {
    EXPECT_EQ(decode_rows(*layers, part(0, kLength, kLength + 1).rows, {token}, true, state.data()),
              0);
    std::copy_n(last_state(*layers, 0), state.size(), state.begin());
    std::copy_n(llama_get_logits_ith(layers.get(), 0), kVocabulary, std::back_inserter(logits));
  }
  return logits;
}

TEST(Assistant, PredictsFromTheLastStagesCacheAndIgnoresLaterRows) {
  if (if_known({"deepseek4"}).empty()) GTEST_SKIP() << "this llama.cpp has no assistants";
  ModelFile model(zoo_model("gemma4"));
  ASSERT_TRUE(model.attach_sidecar(zoo_model("gemma4+assistant")));
  const StageLimits limits{.context_tokens = 256, .sequences = 3, .step_rows = 64};
  CutChecker checker(model, limits.step_rows);
  const CheckedSlice start = checker.slice({0, 6});
  const CheckedSlice end = checker.slice({6, model.layers()});
  LlamaStage first(start.bytes, start.cuts, limits, {.threads = 1});
  LlamaStage last(end.bytes, end.cuts, limits, {.threads = 1}, &model, true);
  // The last three rows stand for wrong draft tokens.
  Step step = part(1, 0, kLength + 3);
  step.rows[kLength - 1].sampled = true;
  InputRows(model).look_up(step);
  first.run(step);
  last.run(step);

  std::vector<float> logits;
  last.predictor()->begin(step.rows[kLength - 1], std::span(step.states).first(model.width()));
  for (const Token token : part(0, kLength, kLength + 2).tokens)
    std::ranges::copy(last.predictor()->advance(token), std::back_inserter(logits));
  const std::vector<float> expected = assisted_by_libllama(model);
  EXPECT_THAT(logits, testing::Pointwise(testing::FloatNear(0.005F * std::ranges::max(expected)),
                                         expected));
}

/// b9222 knows glm-dsa, but not its prediction layer, which came before deepseek4.
std::vector<std::string> predicting_models() {
  std::vector names =
      if_known({"qwen35+mtp", "qwen35moe+mtp", "qwen4exp+mtp", "glm5-next+mtp", "deepseek4+mtp"});
  if (names.back() == "deepseek4+mtp") names.emplace_back("glm-dsa+mtp");
  return names;
}

INSTANTIATE_TEST_SUITE_P(, Prediction, testing::ValuesIn(predicting_models()),
                         [](const auto& model) { return test_name(model.param); });

}  // namespace
}  // namespace baton
