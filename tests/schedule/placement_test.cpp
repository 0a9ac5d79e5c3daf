#include "schedule/placement.h"

#include "support/testing.h"

namespace baton {
namespace {

using testing::ElementsAre;

TEST(Placement, EvenSharesLeaveTheHeadTheSmallest) {
  EXPECT_THAT(place_layers(32, 2, {}),
              ElementsAre(LayerRange{0, 11}, LayerRange{11, 22}, LayerRange{22, 32}));
  EXPECT_THAT(place_layers(5, 0, {}), ElementsAre(LayerRange{0, 5}));
}

TEST(Placement, CutsMustGiveEveryStageALayer) {
  EXPECT_THAT(place_layers(12, 2, std::vector{1, 11}),
              ElementsAre(LayerRange{0, 1}, LayerRange{1, 11}, LayerRange{11, 12}));
  for (const std::vector<int>& cuts :
       {std::vector{0, 4}, {4, 4}, {8, 4}, {4, 12}, {4, 2147483647}}) {
    EXPECT_THAT([&] { place_layers(12, 2, cuts); },
                fails_with(ErrorKind::kInvalidArgument, "at most 11"));
  }
  EXPECT_THAT([] { place_layers(12, 2, std::vector{4}); },
              fails_with(ErrorKind::kInvalidArgument, "one cut for each"));
  EXPECT_THAT([] { place_layers(3, 3, {}); },
              fails_with(ErrorKind::kInvalidArgument, "at most 2 workers"));
}

TEST(Placement, CutsFollowTheLayersPattern) {
  EXPECT_THAT(place_layers(26, 1, {}, 6), ElementsAre(LayerRange{0, 12}, LayerRange{12, 26}));
  for (const int cut : {7, 24}) {
    EXPECT_THAT([&] { place_layers(26, 1, std::vector{cut}, 6); },
                fails_with(ErrorKind::kInvalidArgument, "steps of 6, from 6 to at most 18"));
  }
}

TEST(Placement, RecurrentCheckpointsStayWithinTheirBudget) {
  SequenceNeeds needs{.running = 4, .caches = true, .state_bytes = 100, .budget_bytes = 1050};
  EXPECT_EQ(plan_sequences(needs).sequences, 4 + 10);
  needs.copies = true;
  EXPECT_EQ(plan_sequences(needs).sequences, 4 + 10);
  needs.caches = needs.copies = false;
  EXPECT_EQ(plan_sequences(needs).sequences, 4);
  EXPECT_EQ(plan_sequences({.running = 250, .caches = true}).sequences, 256);
}

TEST(Placement, TheTightestStageSetsTheContext) {
  const std::vector<StageMemory> stages = {{1 << 30, 0, 1024}, {1 << 30, 1 << 29, 1 << 15}};
  EXPECT_EQ(fitting_context(stages, 131072), 8192);
  EXPECT_EQ(fitting_context(stages, 1000), 1000);
  EXPECT_EQ(fitting_context(std::vector<StageMemory>{{0, 1, 1}}, 131072), 2048);
}

}  // namespace
}  // namespace baton
