#include "stage/cuts/cut_checker.h"

#include "stage/verifier.h"
#include "support/testing.h"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(CutChecker, RefusesToPartLayersThatShareACache) {
  const ModelFile model(zoo_model("gemma4"));
  CutChecker checker(model, 16);
  EXPECT_EQ(checker.objection(10), std::nullopt);
  EXPECT_THAT(checker.objection(11), testing::Optional(HasSubstr("share a KV cache")));
  EXPECT_THAT([&] { checker.slice({12, 18}); },
              fails_with(ErrorKind::kBadModel, "before layer 12"));
}

TEST(CutChecker, CarriesWhatIsLiveAndNoMore) {
  const auto widths = [](const char* name, int layer) {
    const ModelFile model(zoo_model(name));
    std::vector<int> found;
    const CheckedSlice slice = CutChecker(model, 16).slice({layer, layer + 1});
    for (const Cut::Part& part : slice.cuts.entry.value_or(Cut()).parts)
      found.push_back(part.width());
    return found;
  };
  EXPECT_THAT(widths("llama", 5), ElementsAre(256));
  // The first layer's values.
  EXPECT_THAT(widths("rwkv7", 5), ElementsAre(128, 128));
  // An input for each of 18 layers.
  EXPECT_THAT(widths("gemma4", 0), ElementsAre(128, 18 * 32));
  EXPECT_THAT(widths("gemma4", 5), ElementsAre(18 * 32, 128));
  if (if_known({"deepseek4"}).empty()) return;
  // Four streams, and the experts of the hashed layers that are still to come.
  EXPECT_THAT(widths("deepseek4", 1), ElementsAre(4 * 128, 2, 2));
  EXPECT_THAT(widths("deepseek4", 3), ElementsAre(4 * 128));
}

TEST(CutChecker, FingerprintsFollowWhatTheLayersCompute) {
  const ModelFile llama(zoo_model("llama"));
  const ModelFile experts(zoo_model("llama+experts"));
  const std::string fingerprint = CutChecker(llama, 16).slice({2, 5}).fingerprint;
  // A worker works it out from its own slice.
  EXPECT_EQ(Anatomy(Slice(llama, {2, 5}, 8), 12).fingerprint({2, 5}), fingerprint);
  EXPECT_NE(CutChecker(llama, 16).slice({2, 6}).fingerprint, fingerprint);
  EXPECT_NE(CutChecker(experts, 16).slice({2, 5}).fingerprint, fingerprint);
}

TEST(Verifier, NoticesASplitThatLeavesALayerOut) {
  const ModelFile model(zoo_model("gemma3"));
  const Verifier verifier(model, 8, 2);
  CutChecker checker(model, Verifier::kStepRows);
  EXPECT_EQ(verifier.drift(std::array{checker.slice({0, 5}), checker.slice({5, 12})}), 0);
  EXPECT_GT(verifier.drift(std::array{checker.slice({0, 5}), checker.slice({6, 12})}), 0.01);
}

}  // namespace
}  // namespace baton
