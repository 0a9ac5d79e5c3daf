#include "engine/sampler.h"

#include <cmath>
#include <limits>

#include "support/testing.h"

namespace baton {
namespace {

SamplingOptions unfiltered(float temperature) {
  return {.temperature = temperature, .top_k = 0, .top_p = 1, .min_p = 0, .seed = 7};
}

std::vector<double> frequencies(const SamplingOptions& options, const std::vector<float>& logits) {
  constexpr int kDraws = 40000;
  Sampler sampler(options, {}, 64, 512);
  std::vector<double> shares(logits.size());
  for (int i = 0; i < kDraws; ++i) shares[sampler.pick(logits, Position{i}).token] += 1.0 / kDraws;
  return shares;
}

auto near(const std::vector<double>& shares) {
  return testing::Pointwise(testing::DoubleNear(0.01), shares);
}

TEST(Sampler, DrawsFromTheSoftmaxOfWhatTheFiltersKeep) {
  const std::vector<float> logits = {std::log(0.1F), std::log(0.4F), std::log(0.2F),
                                     std::log(0.3F)};
  EXPECT_THAT(frequencies(unfiltered(1), logits), near({0.1, 0.4, 0.2, 0.3}));
  EXPECT_THAT(frequencies(unfiltered(0.5), logits),
              near({1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}));
  EXPECT_THAT(frequencies(unfiltered(0), logits), near({0, 1, 0, 0}));
  std::vector<SamplingOptions> best_two(3, unfiltered(1));
  best_two[0].top_k = 2;
  best_two[1].top_p = 0.6F;
  best_two[2].min_p = 0.6F;
  for (const SamplingOptions& options : best_two)
    EXPECT_THAT(frequencies(options, logits), near({0, 4 / 7.0, 0, 3 / 7.0}));
}

TEST(Sampler, ASmallDriftInTheLogitsAlmostNeverChangesAPick) {
  Dice dice(1);
  Sampler first(unfiltered(1), {}, 64, 512);
  Sampler second(unfiltered(1), {}, 64, 512);
  int changed = 0;
  for (int position = 0; position < 500; ++position) {
    std::vector<float> logits(2000);
    for (float& logit : logits) logit = dice.normal();
    const Token before = first.pick(logits, Position{position}).token;
    for (float& logit : logits) logit += 0.005F * dice.normal();
    changed += second.pick(logits, Position{position}).token != before ? 1 : 0;
  }
  EXPECT_LE(changed, 5);
}

TEST(Sampler, PenaltiesCountThePromptAndTheOutput) {
  SamplingOptions options = unfiltered(0);
  options.presence_penalty = 2;
  Sampler sampler(options, std::vector<Token>{0}, 64, 512);
  const std::vector<float> logits = {3, 2.5, 2};
  EXPECT_EQ(sampler.pick(logits, Position{1}).token, 1);
  sampler.accept(1);
  EXPECT_EQ(sampler.pick(logits, Position{2}).token, 2);
  sampler.accept(2);
  EXPECT_EQ(sampler.pick(logits, Position{3}).token, 0);
}

TEST(Sampler, LogitsThatAreNotNumbersAreAnError) {
  Sampler sampler({}, {}, 64, 512);
  const std::vector<float> logits = {1, std::numeric_limits<float>::quiet_NaN()};
  EXPECT_THAT([&] { sampler.pick(logits, Position{0}); },
              fails_with(ErrorKind::kInternal, "not numbers"));
}

}  // namespace
}  // namespace baton
