#pragma once

#include <cstdint>
#include <string>

#include "baton/options.h"

namespace baton {

/// What a stage on this machine would compute with.
struct Device {
  /// Such as "CPU (AVX2 kernels, 8 threads)".
  std::string description;
  /// The memory that is free for weights and the KV cache.
  std::uint64_t free_bytes = 0;
  int threads = 1;
};

/// Throws `kInvalidArgument` for options that make no sense.
Device find_device(const ComputeOptions& options);

}  // namespace baton
