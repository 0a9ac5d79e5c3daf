#pragma once

#include <ggml.h>

#include "kernels/team.h"

namespace baton::kernels {

/// The kernel for a node that only moves or converts floats, where ggml would take them one by
/// one: CPY, CONT, CONCAT along rows, and SET_ROWS. Empty for any other node.
Kernel copy_kernel(const ggml_tensor& node);

}  // namespace baton::kernels
