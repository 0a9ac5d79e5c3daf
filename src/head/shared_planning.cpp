#include "head/shared_planning.h"

#include <algorithm>
#include <ranges>

namespace baton {

std::optional<int> context_if_small(const ModelCosts& costs, const CutRules& rules,
                                    PlanRequest alone) {
  constexpr int kLeastUsefulContext = 8192;
  Capacity& head = alone.machines.back().capacity;
  head.ram_bytes /= 2;
  for (Gpu& gpu : head.gpus) gpu.bytes /= 2;
  const int least =
      alone.context > 0 ? alone.context : std::min(kLeastUsefulContext, alone.longest_context);
  const std::optional<Plan> plan = try_plan(costs, rules, std::move(alone));
  return plan && plan->context >= least ? std::optional(plan->context) : std::nullopt;
}

Plan plan_beside_others(const ModelCosts& costs, const CutRules& rules, PlanRequest request,
                        const Sharing& sharing, Eviction eviction) {
  // A model that does not fit even by itself fails here, and costs no other its place.
  request.context = make_plan(costs, rules, request).context;
  const std::shared_ptr<void> turn = eviction == Eviction::kOfAny ? sharing.take_turn() : nullptr;
  SharedMemory& memory = *sharing.memory;
  const auto without = [&](std::set<Ledger::Model> gone) {
    gone.insert(sharing.model);
    PlanRequest rest = request;
    rest.machines = memory.ledger.rest_of(request.machines, gone);
    return rest;
  };
  const auto fits_without = [&](const std::set<Ledger::Model>& gone) {
    return try_plan(costs, rules, without(gone)).has_value();
  };
  while (true) {
    const std::vector<Ledger::Model> others = sharing.others(eviction == Eviction::kOfIdle);
    std::unique_lock lock(memory.mutex);
    std::set<Ledger::Model> gone;
    for (auto next = others.begin();
         eviction != Eviction::kNone && next != others.end() && !fits_without(gone); ++next)
      gone.insert(*next);
    // Some may only have had memory on machines where none is lacking.
    for (const Ledger::Model other : std::views::reverse(others)) {
      if (gone.erase(other) > 0 && !fits_without(gone)) gone.insert(other);
    }
    if (!gone.empty() && fits_without(gone)) {
      lock.unlock();
      sharing.evict(gone, eviction == Eviction::kOfAny);
      if (eviction == Eviction::kOfAny) continue;
      lock.lock();
    }
    Plan plan = make_plan(costs, rules, without({}));
    memory.ledger.promise(sharing.model, plan, request.machines);
    return plan;
  }
}

}  // namespace baton
