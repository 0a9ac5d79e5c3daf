#include <map>

#include "support/engines.h"

namespace baton {
namespace {

using namespace std::chrono_literals;
using Texts = std::vector<std::vector<Token>>;

/// Knows what will be written, and is wrong at random places.
class FallibleOracle : public ProposalSource {
 public:
  explicit FallibleOracle(Texts texts) : texts_(std::move(texts)) {}

  std::optional<Proposal> propose(const ProposalQuery& query) override {
    const std::vector<Token>& text = texts_.at(std::stoul(query.ids.request));
    std::size_t at =
        (committed_[query.ids.request] += query.committed.size()) + query.pending.size();
    Proposal proposal;
    for (int count = dice_.between(1, query.width); count > 0 && at < text.size(); --count, ++at) {
      proposal.tokens.push_back(dice_.one_in(5) ? dice_.between(0, 511) : text[at]);
    }
    return proposal;
  }

 private:
  Texts texts_;
  std::map<std::string, std::size_t> committed_;
  Dice dice_{2};
};

struct Conversations {
  /// Each request's prompt and output.
  Texts texts;
  Summary total;
};

/// Three conversations at once, which go on from their cached turns.
Conversations converse(const EngineOptions& options) {
  Engine engine(options);
  Dice dice(1);
  Conversations result;
  Texts prompts(3);
  for (int turn = 0; turn < 2; ++turn) {
    std::vector<Generation> generations;
    for (std::size_t i = 0; i < prompts.size(); ++i) {
      for (int more = 0; more < 20; ++more) prompts[i].push_back(dice.between(100, 110));
      Request request = predictable_request(i, prompts[i], 40);
      request.ids.request = std::to_string(result.texts.size() + i);
      generations.push_back(engine.generate(request));
    }
    for (std::size_t i = 0; i < prompts.size(); ++i) {
      const Output output = generations[i].wait();
      const Summary summary = output.summary.value_or(Summary{});
      prompts[i].insert(prompts[i].end(), output.tokens.begin(), output.tokens.end());
      result.texts.push_back(prompts[i]);
      result.total.cached_tokens += summary.cached_tokens;
      result.total.drafted_tokens += summary.drafted_tokens;
      result.total.accepted_tokens += summary.accepted_tokens;
    }
  }
  return result;
}

void expect_same_tokens(const EngineOptions& options, const Texts& expected) {
  const Conversations result = converse(options);
  EXPECT_EQ(result.texts, expected);
  EXPECT_GT(result.total.accepted_tokens, 20);
  EXPECT_GT(result.total.drafted_tokens, result.total.accepted_tokens + 20);
  EXPECT_GT(result.total.cached_tokens, 120);
}

class Speculation : public testing::TestWithParam<std::string> {
 protected:
  void expect_no_change(SpeculationOptions speculation) {
    EngineOptions options = plain_engine(GetParam());
    const Texts expected = converse(options).texts;
    speculation.source = std::make_shared<FallibleOracle>(expected);
    speculation.source_timeout = 10s;
    speculation.window = 3;
    options.speculation = speculation;
    expect_same_tokens(options, expected);

    const TwoWorkers workers;
    options.workers = workers.addresses();
    options.speculation.source = std::make_shared<FallibleOracle>(expected);
    options.speculation.depth = 4;
    expect_same_tokens(options, expected);
  }
};

TEST_P(Speculation, LookupChangesNoToken) { expect_no_change({.mode = SpeculationMode::kLookup}); }

TEST_P(Speculation, ADraftModelChangesNoToken) {
  expect_no_change(
      {.mode = SpeculationMode::kDraft, .draft_model = zoo_model(GetParam() + "+draft")});
}

TEST_P(Speculation, ASourceThatIsWrongAtRandomPlacesChangesNoToken) {
  expect_no_change({.mode = SpeculationMode::kSource});
}

class OwnPrediction : public Speculation {};

TEST_P(OwnPrediction, ChangesNoToken) { expect_no_change({.mode = SpeculationMode::kMtp}); }

TEST_P(OwnPrediction, AmongAllTheOtherProposersChangesNoToken) {
  expect_no_change({.draft_model = zoo_model("llama+draft")});
}

const auto kModelName = [](const auto& model) { return test_name(model.param); };
INSTANTIATE_TEST_SUITE_P(, Speculation, testing::Values("llama", "gemma3", "qwen35"), kModelName);
INSTANTIATE_TEST_SUITE_P(, OwnPrediction, testing::Values("qwen35+mtp"), kModelName);

TEST(DraftModel, ThatIsTheModelItselfIsAlwaysRightAtAnyTemperature) {
  for (const char* model : {"llama", "qwen35"}) {
    EngineOptions options = plain_engine(model);
    options.speculation = {
        .mode = SpeculationMode::kDraft, .draft_model = zoo_model(model), .window = 4};
    Engine engine(options);
    std::vector<Generation> generations;
    generations.reserve(3);
    for (Token token = 10; token < 13; ++token) {
      generations.push_back(
          engine.generate({.prompt = std::vector<Token>(40, token),
                           .max_tokens = 30,
                           .sampling = {.top_k = 0, .top_p = 1, .min_p = 0, .seed = 1},
                           .ignore_eos = true}));
    }
    for (Generation& generation : generations) {
      const Summary summary = generation.wait().summary.value_or(Summary{});
      EXPECT_GT(summary.drafted_tokens, 10);
      EXPECT_EQ(summary.accepted_tokens, summary.drafted_tokens);
    }
  }
}

}  // namespace
}  // namespace baton
