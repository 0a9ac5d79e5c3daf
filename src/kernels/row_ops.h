#pragma once

#include <ggml.h>

#include "kernels/team.h"

namespace baton::kernels {

/// The kernel for a norm, an activation, a softmax without a mask, or a sum or product of two
/// tensors. Empty for any other node.
Kernel row_kernel(const ggml_tensor& node);

}  // namespace baton::kernels
