#include "baton/engine.h"

#include "support/engines.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

EngineOptions small_engine() {
  return {.model = {.source = zoo_model("llama")},
          .compute = {.threads = 1},
          .context_tokens = 4096,
          .step_tokens = 32};
}

Request endless(const Engine& engine) {
  Request request = engine.text_request("once upon a time");
  request.ignore_eos = true;
  return request;
}

std::vector<std::vector<Token>> generate_together(const EngineOptions& options) {
  Engine engine(options);
  Dice dice(1);
  std::vector<Generation> generations;
  for (unsigned i = 0; i < 6; ++i) {
    Request request{.max_tokens = 40, .sampling = {.seed = i}, .ignore_eos = true};
    request.prompt.resize(dice.between(1, 80));
    for (Token& token : request.prompt) token = dice.between(5, 511);
    generations.push_back(engine.generate(request));
  }
  std::vector<std::vector<Token>> outputs;
  outputs.reserve(generations.size());
  for (Generation& generation : generations) outputs.push_back(generation.wait().tokens);
  return outputs;
}

TEST(Engine, AClientNeverFindsItsPlaceTakenByItsOwnLastRequest) {
  EngineOptions options = plain_engine("llama+quick");
  options.parallel = 1;
  options.queue = 0;
  options.observers.telemetry = Telemetry::kOff;
  Engine engine(options);
  for (int i = 0; i < 2000; ++i)
    ASSERT_NO_THROW(engine.generate({.prompt = {100}, .max_tokens = 1}).wait()) << i;
}

TEST(Engine, BatchingSplittingPreemptionAndDraftTokensDoNotChangeSeededTokens) {
  EngineOptions options = small_engine();
  options.parallel = 1;
  const auto one_at_a_time = generate_together(options);
  EXPECT_THAT(one_at_a_time, testing::Each(testing::SizeIs(40)));

  const TwoWorkers workers;
  options.workers = workers.addresses();
  options.parallel = 6;
  EXPECT_EQ(generate_together(options), one_at_a_time);
  options.context_tokens = 150;
  EXPECT_EQ(generate_together(options), one_at_a_time);
  options.speculation.window = 4;
  EXPECT_EQ(generate_together(options), one_at_a_time);
}

TEST(Engine, ACancelledGenerationEndsWithASummary) {
  Engine engine(small_engine());
  Generation generation = engine.generate(endless(engine));
  EXPECT_FALSE(generation.next().tokens.empty());
  generation.cancel();
  const Summary summary = generation.wait().summary.value_or(Summary{});
  EXPECT_EQ(summary.reason, FinishReason::kCancelled);
  EXPECT_LT(summary.generated_tokens, 4000);
}

TEST(Engine, ADeadlineEndsARequestThatIsStillQueued) {
  EngineOptions options = small_engine();
  options.parallel = 1;
  Engine engine(options);
  const Generation running = engine.generate(endless(engine));
  Request request = endless(engine);
  request.timeout = 20ms;
  Generation queued = engine.generate(request);
  EXPECT_THAT([&] { queued.next(); }, fails_with(ErrorKind::kTimeout, "deadline"));
}

TEST(Engine, AGenerationThatOutlivesItsEngineFailsCleanly) {
  auto engine = std::make_unique<Engine>(small_engine());
  Generation generation = engine->generate(endless(*engine));
  engine.reset();
  EXPECT_THAT([&] { generation.wait(); }, fails_with(ErrorKind::kUnavailable, "shutting down"));
}

}  // namespace
}  // namespace baton
