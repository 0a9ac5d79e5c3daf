#pragma once

#include <ggml.h>

#include <span>

#include "kernels/team.h"

namespace baton::kernels {

/// libllama gathers the recurrent states from their cache, applies the delta rule, and copies the
/// new ones back: megabytes for each layer, sequence and step. For each such three among a graph's
/// nodes, this gives kernels that update the cache in place instead. Use all of them or none.
NodeKernels state_in_cache_kernels(std::span<ggml_tensor* const> nodes);

}  // namespace baton::kernels
