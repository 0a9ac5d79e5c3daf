#include "schedule/sequences.h"

#include "support/testing.h"

namespace baton {
namespace {

TEST(Sequences, RecurrentCheckpointsStayWithinTheirBudget) {
  SequenceNeeds needs{.running = 4, .caches = true, .state_bytes = 100, .budget_bytes = 1050};
  EXPECT_EQ(plan_sequences(needs).sequences, 4 + 10);
  needs.copies = true;
  EXPECT_EQ(plan_sequences(needs).sequences, 4 + 10);
  needs.caches = needs.copies = false;
  EXPECT_EQ(plan_sequences(needs).sequences, 4);
  EXPECT_EQ(plan_sequences({.running = 250, .caches = true}).sequences, 256);
}

}  // namespace
}  // namespace baton
