#pragma once

// The layers of hybrid models that keep a state instead of keys and values.

#include <ggml.h>

#include <cstddef>
#include <functional>

#include "kernels/team.h"

namespace baton::kernels {

/// Where the gated delta rule finds one sequence's state, and where it leaves it. They may be
/// equal.
struct StatePlaces {
  const float* before;
  float* after;
};

/// True for a GATED_DELTA_NET node that keeps only the last state, and has heads of a usual size.
bool supports_delta_rule(const ggml_tensor& node);

/// The floats of one sequence's state.
std::size_t state_floats(const ggml_tensor& node);

/// In the node's operand, and in its result after the outputs.
StatePlaces own_places(const ggml_tensor& node, std::size_t sequence);

/// Computes the member's share of such a node. It takes the tokens one by one, so their number
/// changes no bit.
void apply_delta_rule(const ggml_tensor& node,
                      const std::function<StatePlaces(std::size_t)>& places_of,
                      const Member& member);

/// The kernel for the gated delta rule, or for the convolution before it. Empty for any other node.
Kernel recurrent_kernel(const ggml_tensor& node);

}  // namespace baton::kernels
