#pragma once

#include <llama-cpp.h>

#include "base/types.h"
#include "baton/options.h"
#include "stage/slice_loader.h"

namespace baton {

/// Loads the slice's model without weights, and has libllama assign the devices: the last
/// `compute.gpu_layers` of `layers` go to the GPUs, and every layer of another stage to the CPU.
/// The output layer counts as one more layer of a range that ends the model.
llama_model_ptr load_for_devices(const SliceLoader& slice, LayerRange layers,
                                 const ComputeOptions& compute, bool repacks, bool predicts);

}  // namespace baton
