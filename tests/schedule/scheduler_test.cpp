#include "schedule/scheduler.h"

#include "support/testing.h"

namespace baton {
namespace {

TEST(Scheduler, APromptsChunksShareStepsWithDecodingAndOnlyTheLastIsSampled) {
  Scheduler scheduler({.cells = 100, .running = 2, .step_rows = 4, .stages = 1});
  const auto next = [&] {
    ScheduledStep step = scheduler.next().value_or(ScheduledStep{});
    EXPECT_FALSE(scheduler.next()) << "one stage has one step in flight";
    scheduler.step_done();
    return step;
  };
  scheduler.add(RequestId{0}, {1});
  next();
  scheduler.append(RequestId{0}, 2);
  scheduler.add(RequestId{1}, {10, 11, 12, 13, 14});
  const ScheduledStep first = next();
  EXPECT_THAT(first.step.tokens, testing::ElementsAre(2, 10, 11, 12));
  EXPECT_THAT(first.sampled, testing::ElementsAre(RequestId{0}));
  scheduler.append(RequestId{0}, 3);
  const ScheduledStep second = next();
  EXPECT_THAT(second.step.tokens, testing::ElementsAre(3, 13, 14));
  EXPECT_THAT(second.sampled, testing::ElementsAre(RequestId{0}, RequestId{1}));
}

TEST(Scheduler, KeepsOneStepInFlightForEachStage) {
  Scheduler scheduler({.cells = 100, .running = 1, .step_rows = 4, .stages = 3});
  scheduler.add(RequestId{0}, std::vector<Token>(40));
  int steps = 0;
  while (scheduler.next()) ++steps;
  EXPECT_EQ(steps, 3);
}

}  // namespace
}  // namespace baton
