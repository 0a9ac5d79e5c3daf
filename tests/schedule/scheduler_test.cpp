#include "schedule/scheduler.h"

#include <numeric>

#include "support/testing.h"

namespace baton {
namespace {

using testing::ElementsAre;

auto is_for(std::uint64_t id) { return testing::Field(&ScheduledStep::Sample::id, RequestId{id}); }

auto is_op(CacheOp::Kind kind, auto sequence, auto source, auto length) {
  return testing::FieldsAre(kind, sequence, source, length, 0, false, 0);
}

SchedulerLimits limits(int running, int step_rows, int stages = 1) {
  return {running,
          {.cells = 10000, .sequences = 40, .idle_sequences = 20},
          {stages, step_rows, 100 * step_rows, {}}};
}

/// `count` tokens that count up from `first`, after those of `start`.
Prompt prompt(Token first, int count, std::vector<Token> start = {}) {
  start.resize(start.size() + count);
  std::iota(start.end() - count, start.end(), first);
  return {start, "tenant", {}};
}

ScheduledStep round_trip(Scheduler& scheduler) {
  const std::optional<ScheduledStep> scheduled = scheduler.next();
  if (!scheduled) return {};
  scheduler.step_done(scheduled->step, {});
  return *scheduled;
}

/// Ends each request at its first token, and returns how many rows that took.
std::size_t run_out(Scheduler& scheduler) {
  std::size_t rows = 0;
  while (scheduler.running() + scheduler.waiting() > 0) {
    const ScheduledStep scheduled = round_trip(scheduler);
    rows += scheduled.step.rows.size();
    for (const auto& sample : scheduled.sampled) scheduler.remove(sample.id);
  }
  return rows;
}

Prompt with_media(MediaSpan span, int count) {
  Prompt made = prompt(1, count);
  made.media = {span};
  return made;
}

void add_for(Scheduler& scheduler, std::uint64_t id, const char* client, const char* call,
             std::vector<float> scales = {}) {
  Prompt made = prompt(static_cast<Token>(100 * id), 1);
  made.client = client;
  made.call = call;
  made.adapter_scales = std::move(scales);
  scheduler.add(RequestId{id}, std::move(made));
}

/// Runs steps that take a millisecond for each row, and the loop 50 more for a token of `costly`.
/// Returns each request's tokens.
std::map<std::uint64_t, int> decode_for(Scheduler& scheduler, std::chrono::milliseconds time,
                                        RequestId costly = RequestId{999}) {
  using namespace std::chrono_literals;
  std::map<std::uint64_t, int> tokens;
  while (time > 0ms) {
    const ScheduledStep scheduled = scheduler.next().value_or(ScheduledStep());
    const std::chrono::milliseconds trip = 1ms * std::max<int>(1, scheduled.step.rows.size());
    scheduler.step_done(scheduled.step, trip);
    time -= trip;
    for (const auto& sample : scheduled.sampled) {
      ++tokens[raw(sample.id)];
      scheduler.append(sample.id, 5);
      if (sample.id != costly) continue;
      scheduler.charge(costly, 50ms);
      time -= 50ms;
    }
  }
  return tokens;
}

TEST(Scheduler, PlacesAreSharedBetweenClientsAndThenBetweenTheirCalls) {
  using namespace std::chrono_literals;
  Scheduler scheduler(limits(8, 64));
  for (std::uint64_t id = 0; id < 8; ++id) add_for(scheduler, id, "a", "many");
  EXPECT_EQ(decode_for(scheduler, 20ms).size(), 8U);
  add_for(scheduler, 10, "a", "one");
  for (std::uint64_t id = 20; id < 28; ++id) add_for(scheduler, id, "b", "");
  decode_for(scheduler, 50ms);
  const std::uint64_t preemptions = scheduler.preemptions();
  using testing::Key;
  EXPECT_THAT(decode_for(scheduler, 200ms),
              ElementsAre(Key(0), Key(1), Key(2), Key(10), Key(20), Key(21), Key(22), Key(23)));
  EXPECT_EQ(scheduler.preemptions(), preemptions);
}

TEST(Scheduler, ACallWithManyChoicesOrCostlyTokensLeavesAnotherHalfTheTime) {
  using namespace std::chrono_literals;
  for (const std::uint64_t choices : {1, 15}) {
    Scheduler scheduler(limits(16, 64));
    for (std::uint64_t id = 0; id < choices; ++id) add_for(scheduler, id, "", "heavy");
    add_for(scheduler, 20, "", "light");
    auto tokens = decode_for(scheduler, 2000ms, RequestId{choices == 1 ? 0U : 999U});
    EXPECT_GT(tokens[20], 1000);
    EXPECT_GT(tokens[0], 10);
  }
}

TEST(Scheduler, RequestsWithOtherAdaptersTakeTurns) {
  Scheduler scheduler(limits(4, 64));
  add_for(scheduler, 0, "", "");
  add_for(scheduler, 1, "", "", {0.5F});
  add_for(scheduler, 2, "", "");
  for (int step = 0; step < 6; ++step) {
    const ScheduledStep scheduled = round_trip(scheduler);
    EXPECT_EQ(scheduled.step.adapter_scales.size(), step % 2);
    EXPECT_EQ(scheduled.sampled.size(), 2 - (step % 2));
    for (const auto& sample : scheduled.sampled) scheduler.append(sample.id, 5);
  }
}

TEST(Scheduler, MediaWaitForTheirEmbeddingsAndTakeTurnsWithDecoding) {
  Scheduler scheduler(limits(2, 4));
  scheduler.add(RequestId{0}, prompt(100, 1));
  scheduler.add(RequestId{1}, with_media({.start = 1, .rows = 6}, 9));
  std::string kinds;
  for (int step = 0; step < 6; ++step) {
    if (step == 2) scheduler.media_is_ready(scheduler.wanted_media().value_or(MediaId{}));
    const ScheduledStep scheduled = round_trip(scheduler);
    kinds += (scheduled.media ? " media" : " text") + std::to_string(scheduled.step.rows.size());
    for (const auto& sample : scheduled.sampled) scheduler.append(sample.id, 5);
  }
  EXPECT_EQ(kinds, " text2 text1 media4 text1 media2 text3");
}

TEST(Scheduler, APrefixNeverEndsWithinMediaAndCachedMediaNeedNoEmbeddings) {
  Scheduler scheduler(limits(2, 4));
  const Prompt asked = with_media({.start = 2, .rows = 6}, 10);
  const auto cached = [&](std::uint64_t id) {
    scheduler.add(RequestId{id}, asked);
    if (id < 2) scheduler.media_is_ready({RequestId{id}, 0});
    return round_trip(scheduler).admitted.at(0).cached;
  };
  EXPECT_EQ(cached(0), 0);
  EXPECT_TRUE(round_trip(scheduler).media);
  scheduler.remove(RequestId{0});
  EXPECT_EQ(cached(1), 2);
  run_out(scheduler);
  EXPECT_EQ(cached(2), 9);
  EXPECT_FALSE(scheduler.wanted_media());
}

TEST(Scheduler, WholePromptsShareAStepAsFarAsTheyFitInAChunk) {
  SchedulerLimits whole = limits(8, 20);
  whole.keeps_prompts_whole = true;
  whole.pace.chunks = {10};
  Scheduler scheduler(whole);
  for (int id = 0; const int size : {4, 15, 5, 1, 3}) {
    scheduler.add(static_cast<RequestId>(id), prompt(100 * id, size));
    ++id;
  }
  EXPECT_THAT(round_trip(scheduler).sampled, ElementsAre(is_for(0), is_for(2), is_for(3)));
  for (const std::uint64_t id : {0, 2, 3}) scheduler.remove(RequestId{id});
  EXPECT_EQ(round_trip(scheduler).step.rows.size(), 15);
}

TEST(Scheduler, APromptsChunksShareStepsWithDecodingAndOnlyTheLastIsSampled) {
  Scheduler scheduler(limits(2, 4));
  scheduler.add(RequestId{0}, prompt(1, 1));
  round_trip(scheduler);
  scheduler.append(RequestId{0}, 2);
  scheduler.add(RequestId{1}, prompt(10, 5));
  const ScheduledStep first = round_trip(scheduler);
  EXPECT_THAT(first.step.tokens, ElementsAre(2, 10, 11, 12));
  EXPECT_THAT(first.sampled, ElementsAre(is_for(0)));
  scheduler.append(RequestId{0}, 3);
  const ScheduledStep second = round_trip(scheduler);
  EXPECT_THAT(second.step.tokens, ElementsAre(3, 13, 14));
  EXPECT_THAT(second.sampled, ElementsAre(is_for(0), is_for(1)));
}

TEST(Scheduler, OnePromptsChunksFillEveryStageAtOnce) {
  for (const auto& [stages, expected] : {std::pair(1, 1), {3, 4}}) {
    Scheduler scheduler(limits(1, 512, stages));
    scheduler.add(RequestId{0}, prompt(0, 2048));
    int steps = 0;
    while (scheduler.next()) ++steps;
    EXPECT_EQ(steps, expected);
  }
}

TEST(Scheduler, DecodingRequestsFormOneGroupForEachStage) {
  SchedulerLimits settings = limits(8, 64, 2);
  // Small steps take only their own share of the credit.
  settings.pace.rows_in_flight = 64;
  Scheduler scheduler(settings);
  for (unsigned id = 0; id < 8; ++id) scheduler.add(RequestId{id}, prompt(1, 1));
  std::vector<std::size_t> groups;
  while (const auto scheduled = scheduler.next()) groups.push_back(scheduled->sampled.size());
  EXPECT_THAT(groups, ElementsAre(4, 4));
}

TEST(Scheduler, AShortPromptDoesNotWaitForALongOne) {
  Scheduler scheduler(limits(2, 64));
  scheduler.add(RequestId{0}, prompt(0, 5000));
  scheduler.add(RequestId{1}, prompt(9000, 20));
  EXPECT_THAT(round_trip(scheduler).sampled, ElementsAre(is_for(1)));
}

TEST(Scheduler, RequestsThatArriveTogetherComputeTheirSharedPrefixOnce) {
  for (const bool can_truncate : {true, false}) {
    SchedulerLimits settings = limits(8, 64, 2);
    settings.pool.can_truncate = can_truncate;
    Scheduler scheduler(settings);
    for (int id = 0; id < 8; ++id) {
      scheduler.add(static_cast<RequestId>(id), prompt(1000 * (id + 1), 10, prompt(0, 333).tokens));
    }
    EXPECT_EQ(run_out(scheduler), 333 + (8 * 10));
  }
}

TEST(Scheduler, CachedRequestsGoFirstButCannotStarveAnother) {
  Scheduler scheduler(limits(1, 2048));
  scheduler.add(RequestId{0}, prompt(0, 1000));
  run_out(scheduler);
  const RequestId uncached{1};
  scheduler.add(uncached, prompt(5000, 10));
  std::vector<RequestId> order;
  for (std::uint64_t id = 2; id < 100 && std::ranges::count(order, uncached) == 0; ++id) {
    scheduler.add(RequestId{id}, prompt(0, 1000));
    scheduler.remove(order.emplace_back(round_trip(scheduler).sampled.at(0).id));
  }
  EXPECT_EQ(order.front(), RequestId{2});
  EXPECT_EQ(order.back(), uncached);
}

TEST(Scheduler, CheckpointsAreKeptAtBoundariesAndIntervalsAndAfterDecoding) {
  SchedulerLimits settings = limits(1, 512);
  settings.pool.can_truncate = false;
  Scheduler scheduler(settings);
  scheduler.add(RequestId{0}, {prompt(0, 1000).tokens, "tenant", {100}});
  while (round_trip(scheduler).sampled.empty()) {
  }
  scheduler.append(RequestId{0}, 1000);
  round_trip(scheduler);
  scheduler.remove(RequestId{0});
  for (const auto& [shared, reusable] :
       {std::pair(99, 0), {120, 100}, {600, 512}, {1000, 999}, {1001, 1001}}) {
    EXPECT_EQ(scheduler.pool()
                  .tree()
                  .find("tenant", prompt(-5, 5, prompt(0, shared).tokens).tokens)
                  .length,
              reusable);
  }
}

TEST(Scheduler, WindowsFollowOneAnotherAndTheRollbackRidesOnTheCorrection) {
  SchedulerLimits settings = limits(1, 64, 3);
  settings.pace.window = 2;
  settings.pace.depth = 3;
  Scheduler scheduler(settings);
  const RequestId id{0};
  scheduler.add(id, prompt(0, 10));
  round_trip(scheduler);
  scheduler.append(id, 10);
  for (Token token = 11; token < 30; ++token) scheduler.add_draft_token(id, {token, 0.5F});
  std::vector<ScheduledStep> windows;
  while (const auto scheduled = scheduler.next()) windows.push_back(*scheduled);
  ASSERT_EQ(windows.size(), 3);
  EXPECT_THAT(windows[0].step.tokens, ElementsAre(10, 11, 12));
  EXPECT_THAT(windows[2].step.tokens, ElementsAre(15, 16));

  scheduler.step_done(windows[0].step, {});
  scheduler.append(id, 11);
  EXPECT_TRUE(scheduler.awaits(windows[0].sampled[1]));
  scheduler.append(id, 99);
  EXPECT_FALSE(scheduler.awaits(windows[0].sampled[2]));
  EXPECT_FALSE(scheduler.awaits(windows[1].sampled[0]));
  EXPECT_EQ(scheduler.take_needless_rows().size(), 4);
  const Step correction = scheduler.next().value_or(ScheduledStep{}).step;
  EXPECT_THAT(correction.tokens, ElementsAre(99));
  EXPECT_THAT(correction.ops,
              ElementsAre(is_op(CacheOp::Kind::kTruncate, testing::_, testing::_, 12)));
}

}  // namespace
}  // namespace baton
