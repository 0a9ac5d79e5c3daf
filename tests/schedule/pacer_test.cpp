#include "schedule/pacer.h"

#include "support/testing.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

Pacer two_stages(std::vector<int> chunks = {}) { return Pacer({2, 512, 4096, std::move(chunks)}); }

void observe(Pacer& pacer, std::size_t rows, std::chrono::nanoseconds each_stage,
             std::chrono::nanoseconds links = {}) {
  pacer.observe(
      {.rows = std::vector<Row>(rows), .times = {{5s, {}, each_stage}, {{}, {}, each_stage}}},
      5s + (2 * each_stage) + links);
}

TEST(Pacer, APromptIsCutFineEnoughToKeepBothStagesBusy) {
  const Pacer pacer = two_stages();
  EXPECT_EQ(pacer.chunk_rows({.tokens = 2048}), 128);
  EXPECT_EQ(pacer.chunk_rows({.tokens = 100}), 16);
  EXPECT_EQ(pacer.chunk_rows({.tokens = 100'000}), 512);
}

TEST(Pacer, ChunksShrinkWithTheStagesSpeedWhileOthersDecode) {
  for (const auto& [time, rows] : {std::pair(400ms, 50), {100ms, 200}}) {
    Pacer pacer = two_stages();
    observe(pacer, 100, time);
    EXPECT_NEAR(pacer.chunk_rows({.tokens = 100'000, .delays_others = true}), rows, 1);
  }
}

TEST(Pacer, ChunksStayLargeWhereRowsAreNearlyFree) {
  Pacer pacer = two_stages();
  observe(pacer, 1, 10ms);
  observe(pacer, 100, 10ms);
  EXPECT_NEAR(pacer.chunk_rows({.tokens = 1000}), 300, 1);
}

TEST(Pacer, AGivenScheduleIsFollowedAndItsLastSizeRepeats) {
  const Pacer pacer = two_stages({8, 16});
  for (const auto& [sent, rows] : {std::pair(0, 8), {1, 16}, {9, 16}}) {
    EXPECT_EQ(pacer.chunk_rows({.tokens = 9999, .chunks_sent = sent}), rows);
  }
}

TEST(Pacer, SlowLinksGetMoreStepsInFlightButQueuesDoNot) {
  Pacer near = two_stages();
  observe(near, 100, 10ms);
  EXPECT_EQ(near.steps_in_flight(), 3);
  Pacer far = two_stages();
  observe(far, 100, 10ms, 42ms);
  observe(far, 100, 10ms, 900ms);
  EXPECT_EQ(far.steps_in_flight(), 7);
}

TEST(Pacer, ADraftTokenMustBeLikelierTheShorterTheTripAndTheMoreRequestsItDelays) {
  const auto least_chance = [](std::chrono::milliseconds links, int group) {
    Pacer pacer = two_stages();
    observe(pacer, 1, 10ms, links);
    observe(pacer, 100, 200ms, links);
    return pacer.least_chance(group);
  };
  EXPECT_LT(least_chance(200ms, 1), 0.05);
  EXPECT_GT(least_chance(0ms, 1), 0.2);
  EXPECT_GT(least_chance(0ms, 8), 1);
}

}  // namespace
}  // namespace baton
