// The real loop, pipeline and worker pool, on fake workers that keep failing. The faults are
// seeded; the threads' timing is not. BATON_FUZZ_ROUNDS is the number of faults in each
// cluster.

#include <fmt/format.h>

#include <list>

#include "baton/log.h"
#include "engine/loop.h"
#include "head/pipeline.h"
#include "support/engines.h"
#include "support/fake_workers.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

constexpr Timings kQuickTimings{.silence = 2ms,
                                .least_patience = 1ms,
                                .redial_soon = 200us,
                                .redial = 500us,
                                .redial_after_refusal = 200us,
                                .idle = 500us};

struct FaultyCluster {
  /// Empty: the planner decides.
  std::vector<int> split;
  /// The head alone cannot hold the model.
  bool needs_workers = false;
  std::vector<std::vector<double>> groups;
};

class FaultRun {
 public:
  FaultRun(const FaultyCluster& cluster, unsigned seed)
      : dice_(seed),
        model_(options_for(cluster)),
        pool_(model_.options.workers, network_.sessions(), kQuickTimings),
        pipeline_(model_.file, nullptr, model_.options, pool_, fake_stages(head_faults_)) {}

  /// Bursts of faults, with a token for each request between two, since a request is given up
  /// after eight epochs without one.
  void run(int faults) {
    while (struck_ < faults && !testing::Test::HasFailure()) {
      // With no request, layers move to the workers that have come back.
      if (dice_.one_in(20)) finish_all();
      while (std::ssize(live_) < model_.options.parallel) submit();
      if (dice_.one_in(10)) cancel(live_.front());
      if (dice_.one_in(2)) arm(dice_.between(1, 6), draw_fault());
      for (int count = dice_.between(1, 2); count > 0; --count) strike(draw_fault());
      await_progress();
    }
    finish_all();
    lose_all_workers();
  }

  void check(const FaultyCluster& cluster) {
    EXPECT_TRUE(loop_.drain(10s));
    const EngineStatus status = loop_.status();
    EXPECT_EQ(status.requests_ended, submitted_);
    EXPECT_EQ(status.kv_tokens_used, 0);
    EXPECT_EQ(ends_.size(), submitted_);
    for (const auto& [number, count] : ends_) EXPECT_EQ(count, 1) << "request " << number;
    // The faults did hit, in each way.
    EXPECT_GT(status.stages_lost, struck_ / 25);
    EXPECT_GT(status.links_mended, struck_ / 50);
    EXPECT_GT(struck_in_recovery_, struck_ / 25);
    EXPECT_EQ(was_starved_, cluster.needs_workers);
    EXPECT_GT(status.tokens_accepted, 0);
    EXPECT_GT(status.tokens_cached, 0);
    EXPECT_GT(status.tokens_restored, 0);
    EXPECT_EQ(network_.members.empty(), cluster.groups.empty());
    if (!cluster.split.empty() && cluster.groups.empty()) {
      EXPECT_GT(head_faults_.rows_kept, 0);
      EXPECT_GT(workers_[1]->faults.rows_kept, 0);
    }
    std::cout << fmt::format("{} faults, {} in recovery; {} requests, {} epochs, {} mendings\n",
                             struck_.load(), struck_in_recovery_.load(), submitted_, status.epoch,
                             status.links_mended);
  }

 private:
  using Fault = std::function<void()>;

  struct Client {
    Generation generation;
    std::vector<Token> expected;
    std::vector<Token> received;
    bool is_cancelled = false;
    bool has_ended = false;
  };

  EngineOptions options_for(const FaultyCluster& cluster) {
    EngineOptions options = plain_engine("llama+draft");
    for (const char* address : {"127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"}) {
      workers_.push_back(&network_.workers[address]);
      options.workers.emplace_back(address);
    }
    options.split = cluster.split;
    options.groups = cluster.groups;
    options.step_tokens = 16;
    options.kv_store = {.most_bytes = 1 << 20, .folder = scratch_.path};
    options.speculation = {.mode = SpeculationMode::kLookup, .window = 2};
    options.observers.hooks.at_end = [this](const Receipt& receipt) { ++ends_[receipt.number]; };
    // Fake stages take no memory, whatever is planned.
    options.context_tokens = cluster.needs_workers ? 150'000 : 256;
    options.compute = {.threads = 1, .gpu_layers = 0, .memory_bytes = std::uint64_t{1} << 30};
    network_.before_order = [this] { count_down(); };
    return options;
  }

  void submit() {
    std::vector<Token> prompt(dice_.between(1, 30), 100);
    for (int i = dice_.between(1, 10); i > 0; --i) prompt.push_back(dice_.between(101, 110));
    if (dice_.one_in(4)) prompt.resize(dice_.between(60, 140), dice_.between(101, 103));
    submit(prompt, dice_.between(4, 20));
  }

  void submit(const std::vector<Token>& prompt, int tokens) {
    Request request{.prompt = prompt, .max_tokens = tokens};
    request.sampling.temperature = 0;
    live_.push_back({loop_.submit(request), fake_output(model_.file, prompt, tokens)});
    ++submitted_;
  }

  static void cancel(Client& client) {
    client.generation.cancel();
    client.is_cancelled = true;
  }

  Fault draw_fault() {
    FakeWorker& worker = *dice_.pick(workers_);
    StageFaults& stage = dice_.one_in(4) ? head_faults_ : worker.faults;
    const int number = dice_.between(1, 2000);
    const auto faults = std::to_array<Fault>({
        [&worker] { worker.kill(); },
        [&worker] { worker.cut_off(); },
        [&worker] { worker.kill(), worker.rejoin(); },
        [&worker] { worker.cut_off(), worker.rejoin(); },
        [&worker] { worker.rejoin(); },
        [&worker] { worker.break_session(); },
        [&worker, number] { worker.break_link(number); },
        [&worker, number] { worker.reaches_others = number % 8 != 0, worker.break_link(number); },
        [&worker, &stage, number] { number % 2 == 0 ? worker.leave() : stage.throws.store(true); },
        [&stage, number] { stage.delay_microseconds = number; },
    });
    return dice_.pick(faults);
  }

  void strike(const Fault& fault) {
    fault();
    ++struck_;
  }

  /// Single faults starve the ring only by luck, since a rescue soon comes. Here none comes until
  /// the ring is starved, and no cache can answer the request.
  void lose_all_workers() {
    arm(0, {});
    for (FakeWorker* worker : workers_) worker->kill();
    withholds_rescue_ = true;
    submit({111, 112}, 4);
    finish_all();
  }

  /// The fault strikes just before the head's `orders`-th order from now. The head gives orders
  /// only to mend or rebuild a ring.
  void arm(int orders, Fault fault) {
    const std::scoped_lock lock(armed_mutex_);
    armed_ = {orders, std::move(fault)};
  }

  void count_down() {
    const std::scoped_lock lock(armed_mutex_);
    if (--armed_.first != 0) return;
    strike(armed_.second);
    ++struck_in_recovery_;
  }

  /// True if there was news. Throws if the request has failed.
  static bool read(Client& client, std::chrono::milliseconds patience) {
    const Output output = client.generation.next(patience);
    std::ranges::copy(output.tokens, std::back_inserter(client.received));
    if (!output.summary) return !output.tokens.empty();
    if (client.is_cancelled) client.expected.resize(client.received.size());
    EXPECT_EQ(client.received, client.expected);
    return client.has_ended = true;
  }

  void await_progress() {
    for (Client& client : live_) read(client, 0ms);
    const Clock::time_point deadline = Clock::now() + 60s;
    for (Client& client : live_) {
      while (!client.has_ended && !read(client, 3ms)) {
        const std::string problem = loop_.status().problem;
        ASSERT_LT(Clock::now(), deadline) << "a request hangs: " << problem;
        if (problem.ends_with("cannot hold the model")) {
          was_starved_ = true;
          withholds_rescue_ = false;
        }
        // Perhaps too few are left. Drawing one would make the faults depend on timing.
        if (!withholds_rescue_) workers_[++rescues_ % workers_.size()]->rejoin();
      }
    }
    std::erase_if(live_, [](const Client& client) { return client.has_ended; });
  }

  void finish_all() {
    while (!live_.empty() && !testing::Test::HasFailure()) await_progress();
    for (FakeWorker* worker : workers_) worker->rejoin();
    std::this_thread::sleep_for(4 * kQuickTimings.idle);
  }

  ScratchFolder scratch_;
  Dice dice_;
  std::mutex armed_mutex_;
  std::pair<int, Fault> armed_;
  std::atomic<int> struck_ = 0;
  std::atomic<int> struck_in_recovery_ = 0;
  std::size_t submitted_ = 0;
  std::size_t rescues_ = 0;
  bool was_starved_ = false;
  bool withholds_rescue_ = false;
  /// By the request's number.
  std::map<std::uint64_t, int> ends_;
  StageFaults head_faults_;
  FakeNetwork network_;
  std::vector<FakeWorker*> workers_;

  ServedModel model_;
  Observers observers_{model_.options.observers, "fake", ModelKind::kDecoder};
  WorkerPool pool_;
  Pipeline pipeline_;
  Loop loop_{model_, pipeline_, observers_, nullptr};
  std::list<Client> live_;
};

TEST(Faults, TenThousandLoseNoRequestAndEachEndsOnce) {
  set_log_level(LogLevel::kError);
  unsigned seed = 0;
  for (const FaultyCluster& cluster :
       {FaultyCluster{{2, 4, 6}}, {{1, 4, 7}, true}, {}, {{}, true}}) {
    FaultRun run(cluster, ++seed);
    run.run(fuzz_rounds(2500));
    run.check(cluster);
  }
}

TEST(Faults, AmongGroupsLoseNoRequestEither) {
  set_log_level(LogLevel::kError);
  unsigned seed = 0;
  for (const FaultyCluster& cluster :
       {FaultyCluster{{4}, true, {{1, 1}, {1, 1}}}, {{2, 6}, false, {{1}, {1, 2}, {1}}}}) {
    FaultRun run(cluster, ++seed);
    run.run(fuzz_rounds(1000));
    run.check(cluster);
  }
}

}  // namespace
}  // namespace baton
