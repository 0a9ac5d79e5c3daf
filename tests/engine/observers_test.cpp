#include <array>
#include <atomic>
#include <cmath>
#include <future>
#include <map>
#include <thread>

#include "support/engines.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

/// What a sink and the last hook were told. Read it once the engine has gone.
struct Chronicle {
  struct Life {
    /// A letter for each event: started, committed, receipt or abort.
    std::string events;
    std::vector<Token> committed;
    Receipt receipt;
  };

  void attach(ObserverOptions& options) {
    const auto end = [this](char event, const Receipt& receipt) {
      lives[receipt.number].events += event;
      lives[receipt.number].receipt = receipt;
    };
    options.sink = {[this](const Receipt& receipt) { lives[receipt.number].events += 's'; },
                    [this](std::uint64_t number, std::span<const Token> tokens) {
                      lives[number].events += 'c';
                      std::ranges::copy(tokens, std::back_inserter(lives[number].committed));
                    },
                    [end](const Receipt& receipt) { end('r', receipt); },
                    [end](const Receipt& receipt, const Error& /*error*/) { end('a', receipt); }};
    options.hooks.at_end = [this](const Receipt& receipt) { ++ends[receipt.ids.request]; };
  }

  std::map<std::uint64_t, Life> lives;
  std::map<std::string, int> ends;
};

Request plain_request(int tokens) {
  Request request{.prompt = {100, 101, 102}, .max_tokens = tokens, .ignore_eos = true};
  request.sampling.temperature = 0;
  return request;
}

/// What its own reader saw of a request.
std::pair<Outcome, std::vector<Token>> read_to_end(Generation& generation) {
  std::vector<Token> tokens;
  try {
    for (Output output; !output.summary;) {
      output = generation.next();
      std::ranges::copy(output.tokens, std::back_inserter(tokens));
      if (output.summary) return {static_cast<Outcome>(output.summary->reason), tokens};
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that is the outcome below.
  }
  return {Outcome::kAborted, tokens};
}

/// Sends random traffic, loses workers on the way, and shuts down in the middle of it.
std::map<std::string, Generation> disturb(EngineOptions options, Dice& dice) {
  std::array<std::optional<Worker>, 2> workers;
  for (std::optional<Worker>& worker : workers)
    options.workers.push_back(worker.emplace(loopback_worker()).address());
  options.split = {4, 8};
  options.queue = 6;
  options.speculation = {.mode = SpeculationMode::kLookup, .window = 2};
  options.observers.hooks.before_token = [](const Moment& moment) {
    if (moment.ids.session == "fails" && moment.output.size() == 2) throw std::runtime_error("no");
    return Steering{.stop = moment.ids.session == "stops" && moment.output.size() == 3};
  };
  Engine engine(options);
  std::map<std::string, Generation> all;
  for (int i = 0; i < 40; ++i) {
    Request request = plain_request(dice.one_in(8) ? 500 : dice.between(0, 6));
    request.prompt.push_back(dice.between(100, 103));
    request.ids = {std::to_string(i), dice.pick(std::array{"", "", "fails", "stops"})};
    if (dice.one_in(4)) request.timeout = dice.between(0, 30) * 1ms;
    if (dice.one_in(10)) request.prompt.clear();
    try {
      Generation& added = all.emplace(request.ids.request, engine.generate(request)).first->second;
      if (dice.one_in(2)) added.wait_until_ended(dice.between(1, 300) * 1ms);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it was refused, and so has no life.
    }
    if (!all.empty() && dice.one_in(3))
      std::next(all.begin(), dice.between(0, static_cast<int>(all.size()) - 1))->second.cancel();
    if (i == 15 || (i == 39 && dice.one_in(2))) workers.at(i == 15 ? 0 : 1).reset();
  }
  return all;
}

TEST(Observers, HearOfExactlyOneEndForEachRequestAndItIsTheOneThatItsReaderSaw) {
  std::set<Outcome> outcomes;
  // On a slow machine most requests are cut short, so it takes more rounds to see every outcome.
  for (int seed = 0; seed < fuzz_rounds(3) || (outcomes.size() < 4 && seed < 30); ++seed) {
    Dice dice(seed);
    Chronicle chronicle;
    EngineOptions options = plain_engine("llama");
    chronicle.attach(options.observers);
    std::map<std::string, Generation> all = disturb(options, dice);

    ASSERT_EQ(chronicle.lives.size(), all.size()) << seed;
    ASSERT_EQ(chronicle.ends.size(), all.size()) << seed;
    for (const auto& [number, life] : chronicle.lives) {
      const Receipt& receipt = life.receipt;
      const auto [outcome, tokens] = read_to_end(all.at(receipt.ids.request));
      EXPECT_THAT(life.events,
                  testing::MatchesRegex(outcome == Outcome::kAborted ? "sc*a" : "sc*r"));
      EXPECT_EQ(chronicle.ends[receipt.ids.request], 1);
      EXPECT_EQ(receipt.outcome, outcome);
      EXPECT_EQ(receipt.generated_tokens, tokens);
      EXPECT_EQ(life.committed, tokens);
      EXPECT_EQ(receipt.final_position, 4 + tokens.size());
      EXPECT_EQ(receipt.token_times.size(), tokens.size());
      outcomes.insert(outcome);
    }
  }
  EXPECT_EQ(outcomes.size(), 4);
}

TEST(Observers, ASinkThatIsStuckLosesWholeRequestsAndHoldsUpNone) {
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  std::uint64_t starts = 0;
  std::uint64_t receipts = 0;
  std::uint64_t sent = 0;
  std::uint64_t dropped = 0;
  {
    EngineOptions options = plain_engine("llama+quick");
    options.observers.sink = {.on_start =
                                  [&](const Receipt& /*receipt*/) {
                                    ++starts;
                                    released.wait();
                                  },
                              .on_commit = [](std::uint64_t /*number*/, auto /*tokens*/) {},
                              .on_receipt = [&](const Receipt& /*receipt*/) { ++receipts; }};
    options.observers.telemetry = Telemetry::kOff;
    Engine engine(options);
    // All but the first are replayed from memory.
    for (; dropped < 3; ++sent, dropped = engine.status().receipts_dropped)
      EXPECT_EQ(engine.generate(plain_request(500)).wait().tokens.size(), 500);
    release.set_value();
  }
  EXPECT_EQ(starts, sent - dropped);
  EXPECT_EQ(receipts, starts);
}

TEST(Observers, ASinkThatMissedTokensGetsAnAbortAndOneThatFailsAtTheEndIsCounted) {
  std::promise<std::string> aborted;
  EngineOptions options = plain_engine("llama+quick");
  options.observers.sink = {
      .on_commit =
          [](std::uint64_t number, auto /*tokens*/) {
            if (number == 1) throw std::runtime_error("full");
          },
      .on_receipt = [](const Receipt& /*receipt*/) { throw std::runtime_error("full"); },
      .on_abort = [&](const Receipt& /*receipt*/,
                      const Error& error) { aborted.set_value(error.what()); }};
  Engine engine(options);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(engine.generate(plain_request(3)).wait().tokens.size(), 3);
  EXPECT_THAT(aborted.get_future().get(), testing::HasSubstr("failed to take a part"));
  EXPECT_EQ(engine.status().receipts_dropped, 1);
}

TEST(Hooks, EditOrDenyAChat) {
  EngineOptions options = plain_engine("llama+quick");
  options.observers.hooks.before_chat = [](Chat& chat) -> std::optional<std::string> {
    if (chat.ids.session == "stranger") return "not you";
    chat.messages.back().content = "edited";
    return std::nullopt;
  };
  const Engine engine(options);
  Chat chat{.messages = {{"user", "hello"}}};
  EXPECT_THAT(engine.detokenize(engine.chat_turn(chat).request.prompt),
              testing::HasSubstr("edited"));
  chat.ids.session = "stranger";
  EXPECT_THAT([&] { engine.chat_turn(chat); }, fails_with(ErrorKind::kDenied, "not you"));
}

TEST(Hooks, InjectedTextIsOutputThatTheModelGoesOnFrom) {
  EngineOptions options = plain_engine("llama");
  options.speculation = {.mode = SpeculationMode::kLookup, .window = 2};
  options.observers.hooks.after_prefill = [](const Moment& moment) {
    return Steering{.inject = moment.ids.session};
  };
  options.observers.hooks.before_token = [](const Moment& moment) {
    return moment.ids.agent_session.empty() || moment.output.size() < 2 ? Steering{}
                                                                        : Steering{"!", true};
  };
  Engine engine(options);
  Request request = plain_request(10);
  const Output untouched = engine.generate(request).wait();
  request.ids.session = "a12";
  const Output steered = engine.generate(request).wait();
  EXPECT_THAT(steered.text, testing::StartsWith("a12"));

  Request continued = plain_request(7);
  continued.prompt.insert(continued.prompt.end(), steered.tokens.begin(),
                          steered.tokens.begin() + 3);
  EXPECT_THAT(engine.generate(continued).wait().tokens,
              testing::ElementsAreArray(std::span(steered.tokens).subspan(3)));

  request.ids = {.agent_session = "stop"};
  const Output stopped = engine.generate(request).wait();
  EXPECT_THAT(stopped.tokens,
              testing::ElementsAre(untouched.tokens[0], untouched.tokens[1], 5 + '!'));
  EXPECT_EQ(stopped.summary.value_or(Summary{.reason = FinishReason::kLength}).reason,
            FinishReason::kStop);
}

TEST(Hooks, SignalsAgreeWithTheLogprobsAndRiseInALoop) {
  std::vector<std::array<float, 3>> signals;
  EngineOptions options = plain_engine("llama+quick");
  options.observers.hooks.before_token = [&](const Moment& moment) {
    signals.push_back({moment.entropy, moment.margin, moment.repetition});
    return Steering{};
  };
  Engine engine(options);
  Request request = plain_request(40);
  request.logprobs = 2;
  request.sampling.logit_bias[200] = 100;
  const Output output = engine.generate(request).wait();
  ASSERT_EQ(signals.size(), 40);
  for (std::size_t i = 0; i < signals.size(); ++i) {
    const std::vector<Logprob>& top = output.logprobs[i].top;
    EXPECT_THAT(signals[i][0],
                testing::AllOf(testing::Gt(-top[0].logprob), testing::Lt(std::log(512))));
    EXPECT_NEAR(signals[i][1], top[0].logprob - top[1].logprob, 1e-4);
    EXPECT_EQ(signals[i][2], std::clamp(static_cast<float>(i) - 3, 0.0F, 32.0F) / 32);
  }
}

}  // namespace
}  // namespace baton
