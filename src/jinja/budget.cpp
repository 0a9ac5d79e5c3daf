#include "jinja/budget.h"

#include <algorithm>

namespace baton::jinja {
namespace {

/// Some milliseconds.
constexpr std::int64_t kStepsBetweenChecks = 1 << 20;

}  // namespace

void reset_budget(const std::function<bool()>* is_cancelled) {
  const auto here = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  thread_budget = {.steps_granted = kBaseSteps,
                   .stack_floor = here - kMaxStackBytes,
                   .next_check = kStepsBetweenChecks,
                   .is_cancelled = is_cancelled};
}

void grant(std::int64_t steps) {
  thread_budget.steps_granted = std::min(thread_budget.steps_granted + steps, kMaxSteps);
}

void check_steps() {
  Budget& budget = thread_budget;
  if (budget.steps_taken > budget.steps_granted)
    reject("it takes more than {} steps", budget.steps_granted);
  budget.next_check = std::min(budget.steps_taken + kStepsBetweenChecks, budget.steps_granted);
  if (budget.is_cancelled != nullptr && (*budget.is_cancelled)())
    fail(ErrorKind::kUnavailable, "the request was cancelled");
}

void out_of_stack() { reject("it nests or recurses too deeply"); }

void charge_memory(std::size_t bytes) {
  if (std::cmp_greater(bytes, kMaxMemoryBytes - thread_budget.memory_bytes))
    reject("it needs more than {} MiB of memory", kMaxMemoryBytes >> 20);
  spend(2 + bytes / 64);
  thread_budget.memory_bytes += static_cast<std::int64_t>(bytes);
}

void check_item_count(std::size_t count) {
  if (count > kMaxItems) reject("a list has more than {} items", kMaxItems);
}

}  // namespace baton::jinja
