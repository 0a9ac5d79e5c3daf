#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace baton {

/// How fast a processor works through a model's weights.
struct Speed {
  /// For one row, which is limited by reading them.
  double bytes_per_second = 1e10;
  /// For many rows: weights times rows.
  double products_per_second = 1e11;

  bool operator==(const Speed&) const = default;
};

struct Gpu {
  /// llama.cpp's, such as "CUDA0".
  std::string name;
  /// What a stage may take, with headroom already left.
  std::uint64_t bytes = 0;
  /// Like `Capacity::ram_id`, for this card's memory.
  std::string id;
  /// Its part of `-ts`. Where all of a machine's are 0, the planner decides.
  float share = 0;
};

/// One item of `-ot`.
struct TensorOverride {
  /// A regular expression that is searched for in weights' names.
  std::string pattern;
  /// A place in `Capacity::gpus`, or `kCpu`.
  int gpu = kCpu;

  static constexpr int kCpu = -1;
  auto operator<=>(const TensorOverride&) const = default;
};

/// What a machine offers to a ring.
struct Capacity {
  /// Such as "CPU (AVX2 kernels, 8 threads)".
  std::string description;
  /// What a stage may take, with headroom already left.
  std::uint64_t ram_bytes = 0;
  /// Those that it is to use, in the order in which they take layers.
  std::vector<Gpu> gpus;
  /// What the GPUs hold comes out of `ram_bytes` too.
  bool gpu_shares_ram = false;
  /// Processes with the same id have each been offered the same memory. Empty if its owner has
  /// said how much to take.
  std::string ram_id;
  /// The wishes of the machine's owner, as in `ComputeOptions`.
  int gpu_layers = -1;
  int cpu_expert_layers = -1;
  std::vector<TensorOverride> overrides;
  bool offloads_experts = true;
  Speed cpu;
  Speed gpu;

  std::uint64_t gpu_bytes() const {
    std::uint64_t all = 0;
    for (const Gpu& one : gpus) all += one.bytes;
    return all;
  }
  /// What the GPUs add to the RAM.
  std::uint64_t separate_gpu_bytes() const { return gpu_shares_ram ? 0 : gpu_bytes(); }
};

struct LinkSpeed {
  /// One way.
  double seconds = 0;
  double bytes_per_second = 1e12;
};

/// A link as one of its ends has timed it in both directions.
struct LinkTimes {
  /// One way.
  double seconds = 0;
  double sent_bytes_per_second = 0;
  double received_bytes_per_second = 0;
};

}  // namespace baton
