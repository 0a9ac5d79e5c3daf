#pragma once

#include <span>
#include <vector>

#include "base/capacity.h"
#include "baton/error.h"
#include "baton/options.h"
#include "stage/hardware.h"

namespace baton {

inline constexpr std::size_t kMostGpus = 15;

/// The planner's choice of what goes to a machine's GPUs.
struct Offload {
  /// For each of `Capacity::gpus`. Together they are the stage's last layers, and on the head the
  /// output layer counts as one.
  std::vector<int> layers_by_gpu;
  int cpu_expert_layers = 0;

  int gpu_layers() const;
  /// As llama-server would be told.
  std::string as_flags() const;
  ComputeOptions applied_to(ComputeOptions options) const;

  bool operator==(const Offload&) const = default;
};

/// For a small model that is to lie whole where the stage with these options has its last layer.
ComputeOptions beside_last_layer(ComputeOptions options);

/// A stage could not get the memory that it was planned with.
struct OutOfMemory : Error {
  OutOfMemory(const std::string& message, bool is_of_gpu)
      : Error(ErrorKind::kUnavailable, message), on_gpu(is_of_gpu) {}
  bool on_gpu;
};

/// Throws `kInvalidArgument` for a number that makes no sense.
int thread_count(const ComputeOptions& options);

/// Throws `kInvalidArgument` for what is wrong on any machine.
void check_compute(const ComputeOptions& options);

/// Whole numbers in proportion to `shares`, which must not all be 0.
std::vector<int> divide_layers(std::span<const float> shares, int layers);

/// What such a machine has to offer, with speeds that are only typical. Throws `kInvalidArgument`
/// if the options name a device that it lacks, unless it has no GPU at all.
Capacity capacity_of(const Hardware& hardware, const ComputeOptions& options);

/// The same for this machine, now.
Capacity find_capacity(const ComputeOptions& options);

}  // namespace baton
