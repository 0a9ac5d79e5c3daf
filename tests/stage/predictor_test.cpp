#include "stage/predictor.h"

#include "model/embeddings.h"
#include "model/llama_runtime.h"
#include "stage/batch.h"
#include "stage/cut_checker.h"
#include "stage/stage.h"
#include "support/testing.h"

// How llama-server gets at the hidden states. libllama exports these without a header.
void llama_set_embeddings_pre_norm(llama_context* context, bool value, bool masked);
float* llama_get_embeddings_pre_norm_ith(llama_context* context, std::int32_t i);

namespace baton {
namespace {

constexpr int kLength = 20;
constexpr std::size_t kWidth = 256;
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
  std::array<ggml_backend_dev_t, 1> no_devices{};
  llama_model_params model_params = llama_model_default_params();
  model_params.devices = no_devices.data();
  const llama_model_ptr model(llama_model_load_from_file(path.c_str(), model_params));
  llama_context_params params = llama_context_default_params();
  params.n_threads = params.n_threads_batch = 1;
  const llama_context_ptr trunk(llama_init_from_model(model.get(), params));
  params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
  const llama_context_ptr layer(llama_init_from_model(model.get(), params));
  llama_set_embeddings_pre_norm(trunk.get(), true, false);
  llama_set_embeddings_pre_norm(layer.get(), true, true);

  const Step text = part(0, 0, kLength);
  EXPECT_EQ(decode_rows(*trunk, text.rows, text.tokens, true), 0);
  std::vector<float> logits;
  std::vector<float> state(kWidth);
  for (int position = 0; position < kLength + 2; ++position) {
    const Step one = part(0, position, position + 1);
    EXPECT_EQ(decode_rows(*layer, one.rows, one.tokens, true, state.data()), 0);
    std::copy_n(position < kLength ? llama_get_embeddings_pre_norm_ith(trunk.get(), position)
                                   : llama_get_embeddings_pre_norm_ith(layer.get(), 0),
                kWidth, state.begin());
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
  const CheckedSlice& start = checker.slice({0, 6});
  const CheckedSlice& end = checker.slice({6, 12});
  Stage first(start.bytes, start.seams, limits, {.threads = 1});
  Stage last(end.bytes, end.seams, limits, {.threads = 1}, &model);
  const auto run = [&](Step step, std::vector<CacheOp> ops) {
    step.ops = std::move(ops);
    step.values = look_up_embeddings(model, step.tokens);
    first.run(step);
    last.run(step);
    return step;
  };
  run(part(0, 0, 12), {});
  run(part(0, 12, 15), {{CacheOp::Kind::kFork, SequenceId{2}, SequenceId{0}, 12}});
  const Step step = run(part(2, 12, kLength), {{CacheOp::Kind::kDrop, SequenceId{0}}});

  std::vector<float> logits;
  last.predictor()->begin(step.rows.back(), step.states);
  for (const Token token : part(0, kLength, kLength + 2).tokens) {
    std::ranges::copy(last.predictor()->advance(token), std::back_inserter(logits));
  }
  const std::vector<float> expected = predicted_by_libllama(model.path());
  EXPECT_THAT(logits, testing::Pointwise(testing::FloatNear(0.005F * std::ranges::max(expected)),
                                         expected));
}

INSTANTIATE_TEST_SUITE_P(, Prediction, testing::Values("qwen35+mtp", "qwen35moe+mtp"),
                         [](const auto& model) { return test_name(model.param); });

}  // namespace
}  // namespace baton
