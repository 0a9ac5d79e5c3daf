// What an application's proposal source is told.

#include <future>
#include <map>
#include <set>
#include <thread>

#include "support/engines.h"

namespace baton {
namespace {

using namespace std::chrono_literals;
using Verdict = ProposalReport::Outcome;
using Reason = ProposalDiscard::Reason;

constexpr Token kForced = 105;

/// Records all that it hears. Read it once the engine has gone.
struct Recorder : ProposalSource {
  std::function<std::vector<Token>(const ProposalQuery&)> draft_token;
  std::vector<std::vector<Token>> proposals;
  std::map<std::string, std::vector<Token>> told;
  std::vector<ProposalReport> reports;
  std::vector<ProposalDiscard> discards;
  std::multiset<std::string> forgotten;

  std::optional<Proposal> propose(const ProposalQuery& query) override {
    std::ranges::copy(query.committed, std::back_inserter(told[query.ids.request]));
    std::vector<Token> tokens = draft_token(query);
    if (tokens.empty()) return std::nullopt;
    proposals.push_back(tokens);
    return Proposal{proposals.size() - 1, std::move(tokens)};
  }
  void report(const ProposalReport& report) override {
    reports.push_back(report);
    throw std::runtime_error("this must do no harm");
  }
  void discard(const ProposalDiscard& discard) override { discards.push_back(discard); }
  void forget(const RequestIds& ids) override { forgotten.insert(ids.request); }

  void expect_one_end_for_each_proposal() const {
    std::vector<int> ends(proposals.size());
    for (const ProposalReport& report : reports) ++ends.at(report.proposal);
    for (const ProposalDiscard& discard : discards) {
      EXPECT_EQ(discard.proposal.has_value(), discard.reason != Reason::kFailed);
      if (discard.proposal) ++ends.at(*discard.proposal);
    }
    EXPECT_THAT(ends, testing::Each(1));
  }
};

EngineOptions asking(std::shared_ptr<Recorder> source, std::chrono::milliseconds timeout) {
  EngineOptions options = plain_engine("llama");
  options.speculation = {.mode = SpeculationMode::kSource,
                         .source = std::move(source),
                         .source_timeout = timeout,
                         .window = 4};
  return options;
}

/// Writes `kForced` over and over.
Request forced(int tokens, std::string id) {
  return {.prompt = {1, 2, 3},
          .max_tokens = tokens,
          .sampling = {.logit_bias = {{kForced, 100}}},
          .cache_prompt = false,
          .ids = {std::move(id), "session"}};
}

TEST(ProposalSource, HearsExactlyOneEndOfEveryProposalWhateverItDoes) {
  const auto source = std::make_shared<Recorder>();
  source->draft_token = [dice = Dice(1)](const ProposalQuery& query) mutable {
    EXPECT_EQ(query.ids.session, "session");
    if (dice.one_in(12)) throw 42;
    std::vector<Token> tokens(dice.one_in(12) ? query.width + 1 : dice.between(0, query.width),
                              kForced);
    if (!tokens.empty() && dice.one_in(4)) tokens.back() = dice.pick(std::array{7, 8, 9, -1, 512});
    return tokens;
  };
  {
    const TwoWorkers workers;
    EngineOptions options = asking(source, 10s);
    options.workers = workers.addresses();
    std::optional<Engine> engine(options);
    Generation outlives = engine->generate(forced(700, "outlives"));
    for (int i = 0; i < 6; ++i) {
      Request request = forced(40, std::to_string(i));
      request.stop = {std::string(20 + i, 'd')};
      EXPECT_EQ(engine->generate(request).wait().tokens, std::vector<Token>(20 + i, kForced));
    }
    engine.reset();
  }

  source->expect_one_end_for_each_proposal();
  std::set<Verdict> outcomes;
  for (const ProposalReport& report : source->reports) {
    outcomes.insert(report.outcome);
    const std::vector<Token>& proposed = source->proposals[report.proposal];
    const auto right = static_cast<std::size_t>(std::ranges::count(proposed, kForced));
    EXPECT_THAT(report.committed, testing::Each(kForced));
    if (report.outcome == Verdict::kStopped) {
      EXPECT_LT(report.committed.size(), proposed.size());
    } else {
      EXPECT_EQ(report.outcome == Verdict::kAccepted, right == proposed.size());
      EXPECT_EQ(report.committed.size(), proposed.size());
    }
  }
  EXPECT_EQ(outcomes.size(), 3);
  std::set<Reason> reasons;
  for (const ProposalDiscard& discard : source->discards) reasons.insert(discard.reason);
  EXPECT_THAT(reasons, testing::ElementsAre(Reason::kTooLong, Reason::kBadToken, Reason::kStale,
                                            Reason::kFailed));
  for (const auto& [id, tokens] : source->told) {
    EXPECT_THAT(std::span(tokens).first(3), testing::ElementsAre(1, 2, 3));
    EXPECT_EQ(std::ranges::count(tokens, kForced) + 3, tokens.size());
    EXPECT_LE(tokens.size(), id == "outlives" ? 703 : 28);
    EXPECT_EQ(source->forgotten.count(id), 1);
  }
}

TEST(ProposalSource, ThatHangsStallsNoRequestAndIsToldThatItWasLate) {
  const auto source = std::make_shared<Recorder>();
  std::promise<void> release;
  source->draft_token = [released = release.get_future().share()](const ProposalQuery& query) {
    released.wait();
    std::this_thread::sleep_until(query.deadline + 1ms);
    return std::vector{kForced};
  };
  {
    Engine engine(asking(source, 300ms));
    for (const char* id : {"first", "second"}) {
      EXPECT_THAT(engine.generate(forced(50, id)).wait().tokens, testing::SizeIs(50));
    }
    release.set_value();
  }
  source->expect_one_end_for_each_proposal();
  EXPECT_THAT(source->discards,
              testing::ElementsAre(testing::Field(&ProposalDiscard::reason, Reason::kLate)));
}

TEST(ProposalSource, ThatAlwaysAbstainsLeavesTheOtherProposersToWork) {
  const auto source = std::make_shared<Recorder>();
  source->draft_token = [](const ProposalQuery& query) {
    std::this_thread::sleep_until(query.deadline + 1ms);
    return std::vector<Token>();
  };
  EngineOptions options = asking(source, 1ms);
  options.speculation.mode = SpeculationMode::kAuto;
  Engine engine(options);
  EXPECT_GT(engine.generate(forced(300, "")).wait().summary.value_or(Summary{}).accepted_tokens,
            150);
}

}  // namespace
}  // namespace baton
