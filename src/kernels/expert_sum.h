#pragma once

#include <ggml.h>

#include <span>

#include "kernels/team.h"

namespace baton::kernels {

/// libllama weighs the outputs of each token's experts, and then adds them one by one: a pass over
/// megabytes for each. For each such run of a graph's nodes, this gives kernels that make the same
/// bits in one pass. Use all of them or none.
NodeKernels expert_sum_kernels(std::span<ggml_tensor* const> nodes);

}  // namespace baton::kernels
