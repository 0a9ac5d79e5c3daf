#include "jinja/budget.h"

#include <algorithm>

namespace baton::jinja {

void reset_budget() {
  const auto here = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  thread_budget = {.steps_granted = kBaseSteps, .stack_floor = here - kMaxStackBytes};
}

void grant(std::int64_t steps) {
  thread_budget.steps_granted = std::min(thread_budget.steps_granted + steps, kMaxSteps);
}

void out_of_steps() { reject("it takes more than {} steps", thread_budget.steps_granted); }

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
