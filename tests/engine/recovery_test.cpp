#include <array>
#include <optional>
#include <thread>

#include "support/engines.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// One is greedy, one has penalties, and one a grammar. A narrow choice of tokens lets every
/// proposer be right at times.
std::vector<Generation> start_three(Engine& engine) {
  std::vector<Generation> generations;
  Dice dice(1);
  for (int i = 0; i < 3; ++i) {
    Request request{.prompt = std::vector<Token>(30), .max_tokens = 90, .ignore_eos = true};
    for (Token& token : request.prompt) token = dice.between(100, 110);
    request.sampling = {.temperature = i == 0 ? 0.0F : 1.5F,
                        .top_p = 1,
                        .min_p = 0,
                        .repeat_penalty = i == 1 ? 1.01F : 1,
                        .seed = 7};
    for (const char letter : {'a', 'b', 'c'}) request.sampling.logit_bias[5 + letter] = 30;
    if (i == 2) request.grammar = R"(root ::= ([abc]{3} "-")+)";
    generations.push_back(engine.generate(request));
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
