#include "placement/ledger.h"

#include <algorithm>

namespace baton {
namespace {

std::string ram_of(const Machine& machine) {
  return "ram " + (machine.capacity.ram_id.empty() ? machine.name : machine.capacity.ram_id);
}

std::string memory_of(const Machine& machine, const Gpu& gpu) {
  return "gpu " + (gpu.id.empty() ? machine.name + " " + gpu.name : gpu.id);
}

}  // namespace

void Ledger::promise(Model model, const Plan& plan, const std::vector<Machine>& machines) {
  Bytes& bytes = promised_[model] = {};
  for (const PlannedStage& stage : plan.stages) {
    const Machine& machine = machines[stage.machine];
    bytes[ram_of(machine)] += stage.fit.ram_bytes;
    for (std::size_t i = 0; i < stage.fit.bytes_by_gpu.size(); ++i)
      bytes[memory_of(machine, machine.capacity.gpus[i])] += stage.fit.bytes_by_gpu[i];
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
    const auto take = [](std::uint64_t& offered, double taken) {
      offered -= std::min(offered, static_cast<std::uint64_t>(taken));
    };
    for (Machine& machine : machines) {
      take(machine.capacity.ram_bytes, bytes[ram_of(machine)]);
      for (Gpu& gpu : machine.capacity.gpus) take(gpu.bytes, bytes[memory_of(machine, gpu)]);
    }
  }
  return machines;
}

}  // namespace baton
