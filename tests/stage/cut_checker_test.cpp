#include "stage/cut_checker.h"

#include "stage/verifier.h"
#include "support/testing.h"

namespace baton {
namespace {

TEST(CutChecker, SaysWhyARangeCannotBeAStage) {
  const ModelFile model(zoo_model("gemma3+27b"));
  CutChecker checker(model, 16);
  const auto because = [](const char* words) {
    return testing::Optional(testing::HasSubstr(words));
  };
  EXPECT_THAT(checker.objection({0, 5}), because("one of each"));
  EXPECT_FALSE(checker.is_plausible({0, 5}));
  EXPECT_THAT(checker.objection({31, 62}), because("layer 40 would compute otherwise"));
  EXPECT_THAT([&] { checker.slice({31, 62}); }, fails_with(ErrorKind::kBadModel, "[31, 62)"));
  // Out of step with the pattern, but short enough for another period to describe it.
  EXPECT_EQ(checker.objection({31, 40}), std::nullopt);
}

TEST(Verifier, NoticesASplitThatIsNotRepaired) {
  const ModelFile model(zoo_model("gemma3+27b"));
  const Verifier verifier(model, 8, 2);
  CutChecker checker(model, Verifier::kStepRows);
  CheckedSlice last = checker.slice({30, 62});
  const std::array<const CheckedSlice*, 2> slices = {&checker.slice({0, 30}), &last};
  EXPECT_EQ(verifier.drift(slices), 0);
  last.seams.rescales.clear();
  EXPECT_GT(verifier.drift(slices), 0.01);
}

}  // namespace
}  // namespace baton
