// Groups in one process, against plain libllama on the whole model.

#include "kernels/halves.h"
#include "llama/internals.h"
#include "stage/groups/division_checker.h"
#include "stage/groups/proof.h"
#include "stage/groups/read_ahead.h"
#include "stage/tensor_roles.h"
#include "stage/verifier.h"
#include "support/kernel_rig.h"

namespace baton {
namespace {

class Groups : public testing::TestWithParam<std::string> {
 protected:
  /// A group for all the layers or, with a `cut`, one on each side of it.
  std::vector<CheckedSlice> slices_for(const std::vector<double>& proportions, int cut = 0) {
    std::vector<CheckedSlice> slices;
    for (const LayerRange layers : {LayerRange{0, cut}, {cut, model_.main_layers()}}) {
      if (layers.size() == 0) continue;
      std::ranges::move(divider_.slices(layers, divider_.shares(proportions), false),
                        std::back_inserter(slices));
    }
    return slices;
  }

  const ModelFile model_{zoo_model(GetParam() + "+heads")};
  CutChecker cuts_{model_, Verifier::kStepRows};
  DivisionChecker divider_{model_, cuts_};
};

TEST_P(Groups, OfTwoThreeAndFourGiveTheWholeModelsLogits) {
  const Verifier verifier(model_, 70, 1);
  for (const auto& [proportions, cut] :
       {std::pair(std::vector{1.0, 3.0}, 0), {{2.0, 1.0, 1.5}, 2}, {{1.0, 2.0, 4.0, 3.0}, 0}}) {
    EXPECT_LT(verifier.drift(slices_for(proportions, cut)), 3e-3) << proportions.size();
  }
}

TEST_P(Groups, HoldOnlyTheirSharesOfTheWeights) {
  const std::vector<CheckedSlice> slices = slices_for({1, 1});
  const auto whole = static_cast<double>(Slice(model_, Verifier::kStepRows).size());
  for (const CheckedSlice& slice : slices)
    EXPECT_LT(static_cast<double>(slice.bytes.size()) / whole, 0.56);
  // Latent attention has one cache for all of its heads.
  const std::size_t caches = GetParam() == "deepseek2" ? 0 : 2 * model_.layers();
  EXPECT_GE(present(slices.front().division).caches.size() + 2, caches);
}

TEST_P(Groups, RestoreWhatTheyHaveSaved) {
  EXPECT_TRUE(Verifier(model_, 70, 1).restores_exactly(slices_for({1, 2, 1})));
}

INSTANTIATE_TEST_SUITE_P(Zoo, Groups,
                         testing::Values("llama", "qwen3", "qwen3moe", "qwen35moe", "gemma3",
                                         "gpt-oss", "deepseek2"),
                         [](const auto& test) { return test_name(test.param); });

TEST(ReadAhead, TakesTheWeightsInTheOrderOfTheirUseAndEachOnce) {
  Dice dice(1);
  KernelRig rig;
  ggml_context* const context = rig.context();
  const auto product = [&](ggml_tensor* input) {
    return ggml_mul_mat(context, rig.add_random(GGML_TYPE_F32, {8, 8}, dice).tensor, input);
  };
  ggml_tensor* const first = product(rig.add_random(GGML_TYPE_F32, {8}, dice).tensor);
  // libllama makes the one before the other, and computes it afterwards.
  ggml_tensor* const up = product(first);
  ggml_tensor* const gate = product(first);
  ggml_tensor* const down = product(ggml_swiglu_split(context, gate, up));
  ggml_tensor* const output = product(down);
  for (ggml_tensor* sum : {first, down}) sum->flags |= kSummed;
  ggml_cgraph* const graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, output);

  ReadAhead ahead;
  ahead.prepare(nodes_of(*graph));
  ahead.pass(*first);
  for (const ggml_tensor* node : {gate, up, down, output})
    EXPECT_EQ(ahead.next().data(), node->src[0]->data);
  ahead.pass(*down);
  EXPECT_FALSE(ahead.read());
  ahead.rewind();
  EXPECT_EQ(ahead.next().data(), first->src[0]->data);
  ahead.pass(*down);
  EXPECT_EQ(ahead.next().data(), output->src[0]->data);
}

TEST(Halves, KeepElevenBitsOfValuesOfAnySize) {
  Dice dice(1);
  for (const float size : {0.0F, 1e-20F, 1.0F, 1e5F, 1e30F}) {
    std::vector<float> row(dice.between(1, 100));
    for (float& value : row) value = size * dice.normal();
    std::string bytes(kernels::halved_bytes(row.size()), '\0');
    kernels::halve_row(row, bytes.data());
    std::vector<float> sum(row.size());
    kernels::add_halved_rows(std::array<const char*, 2>{bytes.data(), bytes.data()}, sum);
    for (std::size_t i = 0; i < row.size(); ++i)
      EXPECT_NEAR(sum[i] / 2, row[i], std::abs(row[i]) / 2048) << size;
  }
}

TEST(Proof, RefusesSharesThatDoNotMakeUpTheModel) {
  const ModelFile model(zoo_model("llama+heads"));
  const std::vector<Share> sound = divide_model(model, std::array{1.0, 1.0});
  EXPECT_EQ(prove_division(model, sound, 64).logits, (std::vector{256, 256}));
  const auto with = [&](Axis axis, const Portion& first, const Portion& second) {
    std::vector<Share> shares = sound;
    std::tie(shares[0][axis], shares[1][axis]) = std::pair(first, second);
    return [&model, shares] { prove_division(model, shares, 64); };
  };
  const auto is_refused = fails_with(ErrorKind::kBadModel, "does not add up");
  EXPECT_THAT(with(Axis::kWidth, {0, 6, 12}, {5, 12, 12}), is_refused);
  EXPECT_THAT(with(Axis::kWidth, {0, 6, 12}, {7, 12, 12}), is_refused);
  // The shapes are right, but each has the other's keys.
  EXPECT_THAT(with(Axis::kKvHeads, {2, 4, 4}, {0, 2, 4}), is_refused);
}

TEST(Proof, HasAPartRepeatedWhoseSettingsFollowTheNumberOfHeads) {
  // With 62 layers, Gemma 3 scales its queries by the width over the heads.
  const ModelFile model(zoo_model("gemma3+27b"));
  CutChecker cuts(model, 64);
  DivisionChecker divider(model, cuts);
  EXPECT_EQ(describe_parts(model, divider.shares(std::array{1.0, 1.0}).front()).repeated,
            "attention");
}

TEST(Shares, FollowTheProportionsInWholeUnits) {
  const ModelFile model(zoo_model("qwen35moe+heads"));
  const std::vector<Share> shares = divide_model(model, std::array{2.0, 1.0, 3.0});
  const auto portions = [&](Axis axis) {
    return std::vector{shares[0][axis], shares[1][axis], shares[2][axis]};
  };
  using Portions = std::vector<Portion>;
  EXPECT_EQ(portions(Axis::kExpertWidth), (Portions{{0, 4, 12}, {4, 6, 12}, {6, 12, 12}}));
  EXPECT_EQ(portions(Axis::kKvHeads), (Portions{{0, 1, 2}, {1, 2, 2}, {1, 2, 2}}));
  EXPECT_EQ(portions(Axis::kHeads), (Portions{{0, 4, 8}, {4, 5, 8}, {5, 8, 8}}));
  // There are only four key heads.
  EXPECT_TRUE(divide_model(model, std::vector(5, 1.0)).front()[Axis::kStateHeads].is_whole());
}

}  // namespace
}  // namespace baton
