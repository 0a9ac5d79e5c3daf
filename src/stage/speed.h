#pragma once

#include <filesystem>

#include "base/capacity.h"
#include "baton/options.h"

namespace baton {

/// Times a small blank model with that many layers on the GPUs.
Speed time_probe(ComputeOptions compute, int gpu_layers);

/// Fills in the speeds of this machine's `capacity` in that way.
///
/// The result is kept in `cache_dir` and serves for a day, unless `afresh`. A restart then gives
/// the same plan, and no layers move because of noise.
void measure_speeds(Capacity& capacity, const ComputeOptions& compute,
                    const std::filesystem::path& cache_dir, bool afresh);

}  // namespace baton
