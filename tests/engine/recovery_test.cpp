#include <array>
#include <optional>
#include <thread>

#include "support/engines.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

std::vector<Generation> start_three(Engine& engine) {
  std::vector<Generation> generations;
  Dice dice(1);
  for (int i = 0; i < 3; ++i) {
    std::vector<Token> prompt(30);
    for (Token& token : prompt) token = dice.between(100, 110);
    generations.push_back(engine.generate(predictable_request(i, prompt, 90)));
  }
  return generations;
}

struct RecoveryCase {
  const char* model;
  SpeculationMode mode;
};

class Recovery : public testing::TestWithParam<RecoveryCase> {};

TEST_P(Recovery, LosingOneWorkerAfterAnotherChangesNoToken) {
  EngineOptions options = plain_engine(GetParam().model);
  std::vector<std::vector<Token>> expected;
  {
    Engine undisturbed(options);
    for (Generation& one : start_three(undisturbed)) expected.push_back(one.wait().tokens);
  }

  std::array<std::optional<Worker>, 2> workers;
  for (std::optional<Worker>& worker : workers)
    options.workers.push_back(worker.emplace(loopback_worker()).address());
  options.speculation = {.mode = GetParam().mode, .window = 2};
  if (GetParam().mode == SpeculationMode::kDraft)
    options.speculation.draft_model = zoo_model(std::string(GetParam().model) + "+draft");
  options.link_delay = 5ms;
  Engine engine(options);
  std::vector<Generation> generations = start_three(engine);
  std::vector<std::vector<Token>> found(generations.size());
  for (int epoch = 1; std::optional<Worker>& worker : workers) {
    while (found[0].size() < 8 * static_cast<std::size_t>(epoch) || engine.status().epoch < epoch)
      std::ranges::copy(generations[0].next().tokens, std::back_inserter(found[0]));
    worker.reset();
    ++epoch;
  }
  for (std::size_t i = 0; i < generations.size(); ++i)
    std::ranges::copy(generations[i].wait().tokens, std::back_inserter(found[i]));
  EXPECT_EQ(found, expected);
  EXPECT_EQ(engine.status().epoch, 3);
  EXPECT_EQ(engine.status().stages.size(), 1);
}

INSTANTIATE_TEST_SUITE_P(, Recovery,
                         testing::Values(RecoveryCase{"llama", SpeculationMode::kDraft},
                                         RecoveryCase{"gemma3", SpeculationMode::kLookup},
                                         RecoveryCase{"qwen35+mtp", SpeculationMode::kMtp}),
                         [](const auto& one) { return test_name(one.param.model); });

}  // namespace
}  // namespace baton
