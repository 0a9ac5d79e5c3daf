#pragma once

#include <filesystem>

#include "base/capacity.h"
#include "baton/options.h"

namespace baton {

/// Fills in the speeds of this machine's `capacity`, by timing a small blank model.
///
/// The result is kept in `cache_dir` and serves for a day, unless `afresh`. A restart then gives
/// the same plan, and no layers move because of noise.
void measure_speeds(Capacity& capacity, const ComputeOptions& compute,
                    const std::filesystem::path& cache_dir, bool afresh);

}  // namespace baton
