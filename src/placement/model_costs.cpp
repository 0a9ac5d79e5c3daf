#include "placement/model_costs.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace baton {

Load& Load::add(const Load& other, double factor) {
  for (double Load::* const part :
       {&Load::dense_bytes, &Load::dense_weights, &Load::expert_bytes, &Load::expert_weights,
        &Load::cell_bytes, &Load::window_cell_bytes, &Load::other_bytes}) {
    this->*part += factor * other.*part;
  }
  return *this;
}

ModelCosts ModelCosts::requantized(double factor) const {
  ModelCosts other = *this;
  for (Load& layer : other.layers) {
    layer.dense_bytes *= factor;
    layer.expert_bytes *= factor;
  }
  other.whole_table_bytes *= factor;
  return other;
}

CostModel::CostModel(ModelCosts costs) : costs_(std::move(costs)), sums_(1) {
  for (const Load& layer : costs_.layers) sums_.push_back(Load(sums_.back()).add(layer));
}

Load CostModel::between(int begin, int end) const { return Load(sums_[end]).add(sums_[begin], -1); }

Fit CostModel::place(const Capacity& machine, LayerRange range, int context, int gpu_layers,
                     int cpu_expert_layers) const {
  const bool is_head = range.end == layers();
  Fit fit{gpu_layers, cpu_expert_layers};
  fit.output_on_gpu = is_head && gpu_layers > 0;
  if (is_head) fit.output = costs_.layers.back();
  // libllama puts the last layers on the GPU.
  const int first_on_gpu = range.end - (gpu_layers - (fit.output_on_gpu ? 1 : 0));
  const Load spilled =
      between(first_on_gpu, std::max(first_on_gpu, range.begin + cpu_expert_layers));
  const Load experts{.expert_bytes = spilled.expert_bytes,
                     .expert_weights = spilled.expert_weights};
  fit.on_cpu = between(range.begin, first_on_gpu).add(experts);
  fit.on_gpu = between(first_on_gpu, range.end).add(experts, -1);

  const auto bytes = [&](const Load& load) {
    return load.dense_bytes + load.expert_bytes + load.other_bytes + (load.cell_bytes * context) +
           (load.window_cell_bytes * std::min(context, costs_.window_cells));
  };
  const double compute = costs_.compute_bytes + (costs_.compute_cell_bytes * context);
  fit.ram_bytes = costs_.process_bytes + compute + bytes(fit.on_cpu);
  if (gpu_layers > 0) fit.gpu_bytes = compute + bytes(fit.on_gpu);
  if (is_head) {
    const double table = costs_.whole_table_bytes == 0 && fit.output_on_gpu
                             ? costs_.output_bytes
                             : costs_.whole_table_bytes;
    fit.ram_bytes += costs_.head_bytes + (range.begin == 0 ? table : 0);
    (fit.output_on_gpu ? fit.gpu_bytes : fit.ram_bytes) += bytes(fit.output);
  }
  fit.ram_bytes = std::max(fit.ram_bytes, costs_.process_bytes + costs_.start_bytes);
  if (machine.gpu_shares_ram) fit.ram_bytes += fit.gpu_bytes;
  fit.missing_bytes = std::max(0.0, fit.ram_bytes - static_cast<double>(machine.ram_bytes)) +
                      std::max(0.0, fit.gpu_bytes - static_cast<double>(machine.gpu_bytes));
  return fit;
}

Fit CostModel::fit(const Capacity& machine, LayerRange range, int context) const {
  const int all = machine.gpu_bytes == 0 ? 0 : range.size() + (range.end == layers() ? 1 : 0);
  int gpu_layers = machine.gpu_layers < 0 ? all : std::min(all, machine.gpu_layers);
  const bool spills = machine.cpu_expert_layers < 0 && costs_.experts_used > 0;
  int cpu_expert_layers = all == 0 ? 0 : std::clamp(machine.cpu_expert_layers, 0, range.size());
  while (true) {
    Fit fit = place(machine, range, context, gpu_layers, cpu_expert_layers);
    if (fit.gpu_bytes <= static_cast<double>(machine.gpu_bytes)) return fit;
    if (spills && cpu_expert_layers < range.size()) {
      ++cpu_expert_layers;
    } else if (machine.gpu_layers < 0) {
      --gpu_layers;
    } else {
      return fit;
    }
  }
}

double CostModel::seconds(const Load& load, Speed speed, double rows) const {
  if (rows == 0) return 0;
  const double experts_read = 1 - std::pow(1 - costs_.experts_used, rows);
  const double bytes = load.dense_bytes + (load.expert_bytes * experts_read);
  const double products = rows * (load.dense_weights + (load.expert_weights * costs_.experts_used));
  return std::max(bytes / speed.bytes_per_second, products / speed.products_per_second);
}

double CostModel::step_seconds(const Capacity& machine, const Fit& fit, double rows,
                               double sampled) const {
  return seconds(fit.on_cpu, machine.cpu, rows) + seconds(fit.on_gpu, machine.gpu, rows) +
         seconds(fit.output, fit.output_on_gpu ? machine.gpu : machine.cpu, sampled);
}

}  // namespace baton
