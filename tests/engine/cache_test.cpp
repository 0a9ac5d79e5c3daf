#include "support/engines.h"

namespace baton {
namespace {

/// Conversations that branch, grow, repeat and shrink, several at once, in a pool too small for
/// them all. Returns every output, and adds up the tokens that came from the cache.
std::vector<std::vector<Token>> converse(Engine& engine, bool cache, int& cached) {
  Dice dice(1);
  std::vector<std::vector<Token>> histories = {std::vector<Token>(70)};
  for (Token& token : histories[0]) token = dice.between(5, 511);
  std::vector<std::vector<Token>> outputs;
  for (int round = 0; round < 8; ++round) {
    std::vector<std::pair<std::vector<Token>, Generation>> running;
    for (int i = 0; i < 4; ++i) {
      Request request{.prompt = dice.pick(histories),
                      .max_tokens = dice.between(1, 40),
                      .ignore_eos = true,
                      .cache_prompt = cache};
      request.sampling = {
          .top_k = 0, .top_p = 1, .min_p = 0, .repeat_penalty = 1.1F, .seed = dice.between(1, 2)};
      if (dice.one_in(4)) request.prompt.resize(request.prompt.size() * 3 / 4);
      for (int more = dice.one_in(3) ? 0 : 30; more > 0; --more)
        request.prompt.push_back(dice.between(5, 511));
      running.emplace_back(request.prompt, engine.generate(request));
    }
    for (auto& [tokens, generation] : running) {
      const Output output = generation.wait();
      cached += output.summary.value_or(Summary{}).cached_tokens;
      outputs.push_back(output.tokens);
      histories.push_back(tokens);
      tokens.insert(tokens.end(), output.tokens.begin(), output.tokens.end());
      histories.push_back(tokens);
    }
  }
  return outputs;
}

class Cache : public testing::TestWithParam<std::string> {};

TEST_P(Cache, OnThreeStagesGivesTheTokensOfTheWholeModelWithoutIt) {
  EngineOptions options = plain_engine(GetParam());
  int cached = 0;
  Engine whole(options);
  const auto expected = converse(whole, false, cached);
  EXPECT_EQ(cached, 0);

  const TwoWorkers workers;
  options.workers = workers.addresses();
  Engine split(options);
  EXPECT_EQ(converse(split, true, cached), expected);
  EXPECT_GT(cached, 1500);
}

INSTANTIATE_TEST_SUITE_P(, Cache, testing::Values("llama", "gemma3", "qwen35", "mamba2"),
                         [](const auto& model) { return model.param; });

}  // namespace
}  // namespace baton
