#include "placement/ledger.h"

#include <algorithm>

namespace baton {
namespace {

std::string ram_of(const Machine& machine) {
  return "ram " + (machine.capacity.ram_id.empty() ? machine.name : machine.capacity.ram_id);
}

std::string gpu_of(const Machine& machine) {
  return "gpu " + (machine.capacity.gpu_id.empty() ? machine.name : machine.capacity.gpu_id);
}

}  // namespace

void Ledger::promise(Model model, const Plan& plan, const std::vector<Machine>& machines) {
  Bytes& bytes = promised_[model] = {};
  for (const PlannedStage& stage : plan.stages) {
    bytes[ram_of(machines[stage.machine])] += stage.fit.ram_bytes;
    bytes[gpu_of(machines[stage.machine])] += stage.fit.gpu_bytes;
  }
}

void Ledger::settle(Model model) {
  if (auto promised = promised_.extract(model)) held_[model] = std::move(promised.mapped());
}

void Ledger::erase(Model model) {
  held_.erase(model);
  promised_.erase(model);
}

std::vector<Machine> Ledger::rest_of(std::vector<Machine> machines,
                                     const std::set<Model>& gone) const {
  // A stage frees its old slice before it loads the new one.
  std::map<Model, Bytes> most = held_;
  for (const auto& [model, promised] : promised_) {
    for (const auto& [memory, bytes] : promised)
      most[model][memory] = std::max(most[model][memory], bytes);
  }
  for (auto& [model, bytes] : most) {
    if (gone.contains(model)) continue;
    for (Machine& machine : machines) {
      for (const auto& [offered, taken] :
           {std::pair(&machine.capacity.ram_bytes, bytes[ram_of(machine)]),
            {&machine.capacity.gpu_bytes, bytes[gpu_of(machine)]}}) {
        *offered -= std::min(*offered, static_cast<std::uint64_t>(taken));
      }
    }
  }
  return machines;
}

}  // namespace baton
