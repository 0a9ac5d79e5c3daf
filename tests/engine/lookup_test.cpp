#include "engine/speculation/lookup.h"

#include "support/testing.h"

namespace baton {
namespace {

using testing::ElementsAre;

std::vector<Token> draft_tokens(const Lookup& lookup, const Tenant& tenant,
                                const std::vector<Token>& tokens) {
  std::vector<Token> found;
  for (const GradedToken& graded : lookup.propose(tenant, tokens, 3)) found.push_back(graded.token);
  return found;
}

TEST(Lookup, ContinuesTheLongestMatchAndOfEqualOnesTheLatest) {
  EXPECT_THAT(draft_tokens({}, "a", {1, 2, 3, 4, 5, 9, 2, 7, 1, 2}), ElementsAre(3, 4, 5));
  EXPECT_THAT(draft_tokens({}, "a", {2, 3, 2, 4, 5, 6, 2}), ElementsAre(4, 5, 6));
  EXPECT_THAT(draft_tokens({}, "a", {1, 2, 1}), ElementsAre(2, 1, 2));
  EXPECT_THAT(draft_tokens({}, "a", {1, 2, 3}), ElementsAre());
}

TEST(Lookup, SeesOnlyItsOwnTenantsEarlierRequests) {
  Lookup lookup;
  lookup.remember("a", std::vector{1, 2, 3, 4});
  lookup.remember(std::nullopt, std::vector{1, 2, 5, 6});
  EXPECT_THAT(draft_tokens(lookup, "a", {1, 2}), ElementsAre(3, 4));
  EXPECT_THAT(draft_tokens(lookup, "b", {1, 2}), ElementsAre());
  EXPECT_THAT(draft_tokens(lookup, std::nullopt, {1, 2}), ElementsAre());
}

TEST(Lookup, ForgetsTheOldestRequests) {
  Lookup lookup;
  lookup.remember("a", std::vector{1, 2, 3});
  for (Token token = 10; token < 13; ++token)
    lookup.remember("a", std::vector<Token>(50'000, token));
  EXPECT_THAT(draft_tokens(lookup, "a", {1}), ElementsAre());
  EXPECT_THAT(draft_tokens(lookup, "a", {12}), ElementsAre(12));
}

}  // namespace
}  // namespace baton
