#include "stage/verifier.h"
#include "support/testing.h"

namespace baton {
namespace {

class Restore : public testing::TestWithParam<std::string> {};

TEST_P(Restore, NewStagesGoOnWithTheSameBitsFromWhatWasSaved) {
  const ModelFile model(zoo_model(GetParam()));
  CutChecker checker(model, Verifier::kStepRows);
  const std::array slices = {checker.slice({0, 5}), checker.slice({5, model.main_layers()})};
  EXPECT_TRUE(Verifier(model, 150, 2).restores_exactly(slices));
}

INSTANTIATE_TEST_SUITE_P(Zoo, Restore,
                         testing::ValuesIn(if_known({"llama", "gemma3", "gpt-oss", "mamba2",
                                                     "rwkv7", "qwen35", "deepseek2", "gemma3n",
                                                     "gemma4", "deepseek4", "qwen4exp", "glm5-next",
                                                     "glm-dsa", "kimi-k3", "hy_v4", "minimax-m3"})),
                         [](const auto& model) { return test_name(model.param); });

}  // namespace
}  // namespace baton
