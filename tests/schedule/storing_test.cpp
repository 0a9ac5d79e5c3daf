// The scheduler's rules for the KV store, for checkpoints and for windows.

#include <numeric>

#include "schedule/scheduler.h"
#include "support/memory_store.h"
#include "support/testing.h"

namespace baton {
namespace {

class Storing : public testing::Test {
 protected:
  void start(KvPoolLimits pool, bool stores = true, EpochTraits epoch = {}) {
    scheduler_.emplace(SchedulerLimits{16, pool, {1, 512, 512, {}}}, stores ? &store_ : nullptr);
    scheduler().begin_epoch(std::move(epoch));
  }

  Scheduler& scheduler() { return present(scheduler_); }

  /// The first `length` tokens of that conversation.
  RequestId add(int conversation, int length) {
    std::vector<Token> tokens(length);
    std::iota(tokens.begin(), tokens.end(), 100'000 * conversation);
    scheduler().add(RequestId{++requests_}, {tokens, "tenant", {}});
    return RequestId{requests_};
  }

  std::optional<ScheduledStep> step() {
    std::optional<ScheduledStep> next = scheduler().next();
    if (!next) return next;
    for (const CacheOp& op : next->step.ops) {
      if (op.kind == CacheOp::Kind::kSave && !are_saves_slow_)
        store_.finish_save(op.save, {{0, 0, std::make_shared<std::string>("x")}});
    }
    scheduler().step_done(next->step, {});
    return next;
  }

  /// Runs a request until it has `tokens` more, and returns how many of its prompt's were cached.
  int turn(int conversation, int length, int tokens = 0) {
    const RequestId id = add(conversation, length);
    int cached = -1;
    while (const std::optional<ScheduledStep> next = step()) {
      if (!next->admitted.empty()) cached = next->admitted[0].cached;
      if (!next->sampled.empty()) tokens-- > 0 ? scheduler().append(id, 1) : scheduler().remove(id);
    }
    return cached;
  }

  MemoryStore store_;
  bool are_saves_slow_ = false;

 private:
  std::optional<Scheduler> scheduler_;
  std::uint64_t requests_ = 0;
};

constexpr KvPoolLimits kRoomyPool{.cells = 200'000, .sequences = 80, .idle_sequences = 60};
constexpr KvPoolLimits kHybridPool{200'000, 80, 60, false};

TEST_F(Storing, AConversationsEndOutlivesOthersInteriorCheckpoints) {
  start(kHybridPool, false);
  for (int conversation = 0; conversation < 32; ++conversation) turn(conversation, 3000);
  for (int conversation = 0; conversation < 32; ++conversation)
    EXPECT_EQ(turn(conversation, 3050), 3000) << conversation;
}

TEST_F(Storing, TheLatestInteriorCheckpointsOutliveAPoolFullOfOldEnds) {
  start(kHybridPool, false);
  for (int conversation = 0; conversation < 70; ++conversation) turn(conversation, 300, 5);
  EXPECT_EQ(turn(69, 300), 299);
}

TEST_F(Storing, CheckpointsNeedNoSequenceId) {
  start({.cells = 4000, .sequences = 1, .can_truncate = false});
  for (int conversation = 0; conversation < 100; ++conversation) turn(conversation, 3000);
  EXPECT_EQ(turn(0, 3050), 3000);
  EXPECT_EQ(turn(1, 2300), 2250);
}

TEST_F(Storing, AStoreThatIsSlowerThanComputingIsNotRead) {
  for (const auto& [epoch, speed, cached] :
       {std::tuple(EpochTraits{.row_time = Seconds(0.01)}, 1e3, 1000),
        {{.row_time = Seconds(0.01)}, 50, 0},
        {{.row_time = Seconds(0.01), .link_seconds_per_byte = 0.02}, 1e3, 0}}) {
    start(kRoomyPool);
    turn(0, 1000);
    store_.speed = speed;
    start(kRoomyPool, true, epoch);
    EXPECT_EQ(turn(0, 1100), cached);
  }
}

TEST_F(Storing, AStoreThatIsBehindHoldsNoRowUpAndCatchesUpLater) {
  start(kHybridPool);
  store_.most_saves = 0;
  turn(0, 1000, 10);
  EXPECT_TRUE(store_.blocks.empty());
  store_.most_saves = 1;
  while (step()) {
  }
  start(kHybridPool);
  EXPECT_EQ(turn(0, 1000), 999);
}

TEST_F(Storing, ARestoreDoesNotWaitBehindALongBacklogOfSaves) {
  start({.cells = 3000, .sequences = 8, .idle_sequences = 4}, true, {.row_time = Seconds(0.002)});
  store_.speed = 1000;
  turn(0, 129);
  are_saves_slow_ = true;
  turn(1, 2800);
  turn(0, 200);
  turn(2, 3000);
  EXPECT_EQ(turn(0, 210), 129);
}

TEST_F(Storing, OnAGpuAnIdlePrefixLeavesOnceAnotherHasDecodedForLong) {
  for (const bool has_gpu : {false, true}) {
    start(kRoomyPool, true, {.has_gpu = has_gpu});
    turn(0, 1000);
    turn(1, 10, 20);
    EXPECT_EQ(scheduler().pool().tree().cells(), 1030);
    turn(2, 10, 300);
    EXPECT_EQ(scheduler().pool().tree().cells(), has_gpu ? 340 : 1340);
    EXPECT_EQ(turn(0, 1001), 1000);
  }
}

TEST_F(Storing, RequestsRunAtOnceWhileTheirWindowsFit) {
  KvPoolLimits pool = kHybridPool;
  pool.window = 1024;
  pool.window_cells = 6 * pool.window;
  const auto most_running = [&](int length, int conversations) {
    start(pool, false);
    for (int i = 0; i < 16; ++i) add(i % conversations, length);
    for (int i = 0; i < 100; ++i) step();
    return scheduler().running();
  };
  EXPECT_EQ(most_running(300, 16), 16);
  EXPECT_EQ(most_running(2000, 16), 5);
  EXPECT_EQ(most_running(2000, 1), 16);
}

}  // namespace
}  // namespace baton
