#include "placement/model_costs.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <regex>
#include <set>
#include <utility>

namespace baton {
namespace {

std::vector<Load> running_sums(std::span<const Load> layers) {
  std::vector<Load> sums(1);
  for (const Load& layer : layers) sums.push_back(Load(sums.back()).add(layer));
  return sums;
}

Load between(const std::vector<Load>& sums, int begin, int end) {
  return Load(sums[end]).add(sums[begin], -1);
}

/// The least number in [low, high) that `holds`, or `high`. All larger ones must hold too.
int first_that(int low, int high, const auto& holds) {
  const auto numbers = std::views::iota(low, high);
  const auto found = std::ranges::partition_point(numbers, std::not_fn(holds));
  return found == numbers.end() ? high : *found;
}

}  // namespace

Load& Load::add(const Load& other, double factor) {
  for (double Load::* const part :
       {&Load::dense_bytes, &Load::dense_weights, &Load::expert_bytes, &Load::expert_weights,
        &Load::cell_bytes, &Load::window_cell_bytes, &Load::other_bytes, &Load::attention_bytes,
        &Load::attention_products, &Load::operations, &Load::sums}) {
    this->*part += factor * other.*part;
  }
  return *this;
}

ModelCosts ModelCosts::requantized(double factor) const {
  ModelCosts other = *this;
  const auto scale = [factor](Load& load) {
    load.dense_bytes *= factor;
    load.expert_bytes *= factor;
  };
  for (Load& layer : other.layers) scale(layer);
  for (WeightCost& weight : other.weights) scale(weight.load);
  other.whole_table_bytes *= factor;
  return other;
}

ModelCosts ModelCosts::shared(const Share& share, bool leads) const {
  ModelCosts own = *this;
  // For each layer, the axes that it has.
  std::vector<std::set<Axis>> axes(layers.size());
  for (WeightCost& weight : own.weights) {
    if (!weight.axis) continue;
    axes[weight.layer].insert(*weight.axis);
    const Load whole = std::exchange(weight.load, {});
    own.layers[weight.layer].add(whole, -1).add(
        weight.load.add(whole, share[*weight.axis].fraction()));
  }
  for (std::size_t i = 0; i + 1 < layers.size(); ++i) {
    const auto is_divided = [&](Axis axis) {
      return axes[i].contains(axis) && !share[axis].is_whole();
    };
    Load& load = own.layers[i];
    load.sums = (is_divided(Axis::kHeads) || is_divided(Axis::kStateHeads) ? 1 : 0) +
                (is_divided(Axis::kWidth) || is_divided(Axis::kExpertWidth) ? 1 : 0);
    const double of_cells = share[Axis::kKvHeads].fraction();
    const double of_state = is_divided(Axis::kStateHeads) ? share[Axis::kStateHeads].fraction() : 1;
    load.cell_bytes *= of_cells;
    load.window_cell_bytes *= of_cells;
    // A model with streams has its cells here too, and is planned as if it had all of those.
    load.other_bytes *= of_state;
    load.attention_bytes *= axes[i].contains(Axis::kStateHeads) ? of_state : of_cells;
    load.attention_products *= share[Axis::kHeads].fraction();
  }
  own.start_bytes *= share[Axis::kStateHeads].fraction();
  own.whole_table_bytes = own.output_bytes = 0;
  Load& last = own.layers.back();
  if (leads) {
    if (predicts) last.other_bytes += output_bytes;
    return own;
  }
  last = {.dense_bytes = last.dense_bytes, .dense_weights = last.dense_weights};
  own.head_bytes = logits_memory_bytes * share[Axis::kVocabulary].fraction();
  own.projector_bytes = 0;
  return own;
}

double Fit::gpu_bytes() const { return std::reduce(bytes_by_gpu.begin(), bytes_by_gpu.end()); }

/// One stage, with so many layers on the GPUs and so many layers' experts in RAM. The output layer
/// counts as the layer after the last.
class CostModel::Trial {
 public:
  Trial(const CostModel& model, const Capacity& machine, LayerRange range, int context,
        int gpu_layers, int cpu_expert_layers)
      : costs_(model.costs_),
        machine_(machine),
        sums_(model.sums_for(gpu_layers > 0 ? machine.overrides : std::vector<TensorOverride>())),
        range_(range),
        is_head_(range.end == model.layers()),
        end_(range.end + (is_head_ ? 1 : 0)),
        first_on_gpu_(end_ - gpu_layers),
        end_of_spill_(range.begin + cpu_expert_layers),
        context_(context),
        compute_(costs_.compute_bytes + (costs_.compute_cell_bytes * context)),
        on_cpu_(between(sums_.loose, range.begin, std::min(first_on_gpu_, range.end))
                    .add(spilled(first_on_gpu_, end_))
                    .add(pinned(TensorOverride::kCpu))) {
    // Differences of sums leave crumbs.
    if (gpu_layers > 0 && machine.offloads_experts && on_cpu_.expert_bytes >= 1)
      expert_buffer_ = costs_.expert_buffer_bytes;
  }

  bool fits_gpus() const { return fits(divide(1), 1); }

  Fit fit() const {
    const std::vector<int> counts = divide(least_fill());
    Fit fit{.offload = {counts, end_of_spill_ - range_.begin},
            .bytes_by_gpu = bytes_by_gpu(counts),
            .on_cpu = on_cpu_,
            .on_gpu = on_gpu(std::min(first_on_gpu_, range_.end), range_.end),
            .output = between(sums_.loose, range_.end, end_),
            .output_on_gpu = is_head_ && first_on_gpu_ < end_};
    for (int gpu = 0; gpu < std::ssize(counts); ++gpu) {
      fit.on_gpu.add(pinned(gpu));
      fit.missing_bytes += std::max(0.0, fit.bytes_by_gpu[gpu] - budget(gpu));
    }
    fit.ram_bytes = costs_.process_bytes + compute_ + bytes(on_cpu_) + expert_buffer_;
    if (is_head_) {
      const double table = costs_.whole_table_bytes == 0 && fit.output_on_gpu
                               ? costs_.output_bytes
                               : costs_.whole_table_bytes;
      fit.ram_bytes += costs_.head_bytes + (range_.begin == 0 ? table : 0) +
                       (fit.output_on_gpu ? 0 : bytes(fit.output)) +
                       (counts.empty() ? costs_.projector_bytes : 0);
    }
    fit.ram_bytes = std::max(fit.ram_bytes, costs_.process_bytes + costs_.start_bytes);
    if (machine_.gpu_shares_ram) fit.ram_bytes += fit.gpu_bytes();
    fit.missing_bytes += std::max(0.0, fit.ram_bytes - static_cast<double>(machine_.ram_bytes));
    return fit;
  }

 private:
  double budget(int gpu) const { return static_cast<double>(machine_.gpus[gpu].bytes); }

  double bytes(const Load& load) const {
    return load.dense_bytes + load.expert_bytes + load.other_bytes + (load.cell_bytes * context_) +
           (load.window_cell_bytes * std::min(context_, costs_.window_cells));
  }

  Load pinned(int gpu) const {
    const auto found = sums_.pinned.find(gpu);
    return found != sums_.pinned.end() ? between(found->second, range_.begin, end_) : Load();
  }

  Load spilled(int begin, int end) const {
    const Load all = between(sums_.loose, begin, std::clamp(end_of_spill_, begin, end));
    return {.expert_bytes = all.expert_bytes, .expert_weights = all.expert_weights};
  }

  Load on_gpu(int begin, int end) const {
    return between(sums_.loose, begin, end).add(spilled(begin, end), -1);
  }

  /// What that GPU takes if it has the layers [begin, end).
  double gpu_bytes(int gpu, int begin, int end) const {
    double total = bytes(on_gpu(begin, end).add(pinned(gpu)));
    if (begin < end || total >= 1) {
      total +=
          std::max(compute_, begin < end && end > range_.end ? costs_.output_compute_bytes : 0);
    }
    return total + (gpu > 0 ? 0 : expert_buffer_ + (is_head_ ? costs_.projector_bytes : 0));
  }

  std::vector<double> bytes_by_gpu(std::span<const int> counts) const {
    std::vector<double> all;
    for (int begin = first_on_gpu_; const int count : counts) {
      all.push_back(gpu_bytes(static_cast<int>(all.size()), begin, begin + count));
      begin += count;
    }
    return all;
  }

  /// Each GPU's number of layers. From the last GPU backwards, each takes what fits that share of
  /// its memory, and the first takes the rest.
  std::vector<int> divide(double fill) const {
    std::vector<float> shares(machine_.gpus.size());
    std::ranges::transform(machine_.gpus, shares.begin(), &Gpu::share);
    if (std::reduce(shares.begin(), shares.end()) > 0)
      return divide_layers(shares, end_ - first_on_gpu_);
    std::vector<int> counts(shares.size());
    for (int gpu = static_cast<int>(counts.size()) - 1, end = end_; gpu >= 0; --gpu) {
      const int begin = first_that(first_on_gpu_, end, [&](int layer) {
        return gpu == 0 || gpu_bytes(gpu, layer, end) <= fill * budget(gpu);
      });
      counts[gpu] = std::exchange(end, begin) - begin;
    }
    return counts;
  }

  bool fits(std::span<const int> counts, double fill) const {
    const std::vector<double> needed = bytes_by_gpu(counts);
    return std::ranges::all_of(std::views::iota(0, static_cast<int>(counts.size())),
                               [&](int gpu) { return needed[gpu] <= fill * budget(gpu); });
  }

  /// 0 leaves all to the first GPU, which is best if that is enough.
  double least_fill() const {
    constexpr int kSteps = 32;
    const auto fill = [](int step) { return static_cast<double>(step) / kSteps; };
    if (machine_.gpus.size() < 2 || fits(divide(0), 1)) return 0;
    return fill(
        first_that(1, kSteps, [&](int step) { return fits(divide(fill(step)), fill(step)); }));
  }

  const ModelCosts& costs_;
  const Capacity& machine_;
  const Sums& sums_;
  const LayerRange range_;
  const bool is_head_;
  const int end_;
  const int first_on_gpu_;
  const int end_of_spill_;
  const int context_;
  const double compute_;
  const Load on_cpu_;
  double expert_buffer_ = 0;
};

CostModel::CostModel(ModelCosts costs) : costs_(std::move(costs)) {}

const CostModel::Sums& CostModel::sums_for(const std::vector<TensorOverride>& overrides) const {
  const auto [place, is_new] = sums_.try_emplace(overrides);
  if (!is_new) return place->second;
  std::vector<std::regex> patterns;
  patterns.reserve(overrides.size());
  for (const TensorOverride& one : overrides) patterns.emplace_back(one.pattern);
  std::vector<Load> loose = costs_.layers;
  std::map<int, std::vector<Load>> pinned;
  for (const WeightCost& weight : costs_.weights) {
    const auto match = std::ranges::find_if(patterns, [&](const std::regex& pattern) {
      return std::regex_search(weight.name, pattern);
    });
    if (match == patterns.end()) continue;
    loose[weight.layer].add(weight.load, -1);
    const int gpu = overrides[match - patterns.begin()].gpu;
    pinned.try_emplace(gpu, loose.size()).first->second[weight.layer].add(weight.load);
  }
  place->second.loose = running_sums(loose);
  for (const auto& [gpu, layers] : pinned) place->second.pinned[gpu] = running_sums(layers);
  return place->second;
}

Fit CostModel::fit(const Capacity& machine, LayerRange range, int context) const {
  if (machine.gpus.empty()) return Trial(*this, machine, range, context, 0, 0).fit();
  const int all = range.size() + (range.end == layers() ? 1 : 0);
  const int gpu_layers = machine.gpu_layers < 0 ? all : std::min(all, machine.gpu_layers);
  const int cpu_expert_layers = std::clamp(machine.cpu_expert_layers, 0, range.size());
  const int spills = machine.cpu_expert_layers < 0 && costs_.experts_used > 0 ? range.size() : 0;
  // Each retreat moves one more layer's experts to RAM or, once those are all there, a whole layer.
  const auto after = [&](int retreats) {
    return Trial(*this, machine, range, context, gpu_layers - std::max(0, retreats - spills),
                 cpu_expert_layers + std::min(retreats, spills));
  };
  if (const Trial whole = after(0); whole.fits_gpus()) return whole.fit();
  const int most = spills + (machine.gpu_layers < 0 ? gpu_layers : 0);
  return after(first_that(std::min(1, most), most,
                          [&](int retreats) { return after(retreats).fits_gpus(); }))
      .fit();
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

double CostModel::decoding_seconds(const Capacity& machine, const Fit& fit, double rows) {
  // Cells lie apart, so reading them is slower than streaming weights, and does not overlap with
  // the products. Those are of floats, where the weights' are of bytes.
  constexpr double kCostOfCells = 2;
  constexpr double kCostOfFloats = 8;
  const auto seconds = [](const Load& load, Speed speed) {
    return (kCostOfCells * load.attention_bytes / speed.bytes_per_second) +
           (kCostOfFloats * load.attention_products / speed.products_per_second);
  };
  // The weights push each operation's code and data out of the CPU's caches. A GPU's speed is timed
  // on so few weights that it counts its operations already.
  constexpr double kSecondsPerOperation = 3e-6;
  return (rows * (seconds(fit.on_cpu, machine.cpu) + seconds(fit.on_gpu, machine.gpu))) +
         (kSecondsPerOperation * fit.on_cpu.operations);
}

}  // namespace baton
