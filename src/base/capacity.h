#pragma once

#include <cstdint>
#include <string>

namespace baton {

/// How fast a processor works through a model's weights.
struct Speed {
  /// For one row, which is limited by reading them.
  double bytes_per_second = 1e10;
  /// For many rows: weights times rows.
  double products_per_second = 1e11;

  bool operator==(const Speed&) const = default;
};

/// What a machine offers to a ring.
struct Capacity {
  /// Such as "CPU (AVX2 kernels, 8 threads)".
  std::string description;
  /// What a stage may take, with headroom already left.
  std::uint64_t ram_bytes = 0;
  /// 0 if it has no GPU, or is not to use it.
  std::uint64_t gpu_bytes = 0;
  /// What the GPU holds comes out of `ram_bytes` too.
  bool gpu_shares_ram = false;
  /// Processes with the same id have each been offered the same memory. Empty if its owner has
  /// said how much to take.
  std::string ram_id;
  /// The same for the GPU's memory.
  std::string gpu_id;
  /// The wishes of the machine's owner, as in `ComputeOptions`.
  int gpu_layers = -1;
  int cpu_expert_layers = -1;
  Speed cpu;
  Speed gpu;
};

struct LinkSpeed {
  /// One way.
  double seconds = 0;
  double bytes_per_second = 1e12;
};

}  // namespace baton
