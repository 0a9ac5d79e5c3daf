#pragma once

#include <ggml.h>

#include <span>

#include "kernels/team.h"

namespace baton::kernels {

/// The kernel for a norm, an activation, a softmax without a mask, or a sum or product of two
/// tensors. Empty for any other node.
Kernel row_kernel(const ggml_tensor& node);

/// Multiplies each row by its weight, and adds them in turn. The rows are `stride` floats apart.
void add_weighed_rows(const float* rows, std::size_t stride, std::span<const float> weights,
                      std::span<float> sum);

}  // namespace baton::kernels
