#include "head/memory_ceilings.h"

#include <algorithm>

namespace baton {
namespace {

std::uint64_t instance_of(const Layout& layout, std::size_t machine) {
  return machine < layout.workers.size() ? layout.workers[machine].session->greeting().instance : 0;
}

}  // namespace

void MemoryCeilings::lower(const Layout& layout, const PlannedStage& stage, const Capacity& unused,
                           bool on_gpu) {
  constexpr double kNextTry = 0.75;
  Capacity& ceiling = ceilings_[instance_of(layout, stage.machine)] =
      layout.machines[stage.machine].capacity;
  const auto lower_to = [](std::uint64_t& offered, std::uint64_t left, double planned) {
    if (planned > 0) offered = offered - left + static_cast<std::uint64_t>(kNextTry * planned);
  };
  if (!on_gpu || stage.fit.offload.gpu_layers() == 0) {
    lower_to(ceiling.ram_bytes, unused.ram_bytes, stage.fit.ram_bytes);
    return;
  }
  for (std::size_t i = 0; i < ceiling.gpus.size(); ++i)
    lower_to(ceiling.gpus[i].bytes, unused.gpus[i].bytes, stage.fit.bytes_by_gpu[i]);
}

void MemoryCeilings::apply(Layout& layout) const {
  for (std::size_t machine = 0; machine < layout.machines.size(); ++machine) {
    const auto found = ceilings_.find(instance_of(layout, machine));
    if (found == ceilings_.end()) continue;
    Capacity& offer = layout.machines[machine].capacity;
    offer.ram_bytes = std::min(offer.ram_bytes, found->second.ram_bytes);
    for (std::size_t i = 0; i < std::min(offer.gpus.size(), found->second.gpus.size()); ++i)
      offer.gpus[i].bytes = std::min(offer.gpus[i].bytes, found->second.gpus[i].bytes);
  }
}

}  // namespace baton
