#pragma once

#include <llama-cpp.h>

#include <memory>

#include "base/types.h"
#include "baton/options.h"
#include "kernels/gpu_experts.h"
#include "stage/slice_loader.h"

namespace baton {

/// Loads the slice's model without weights, and has libllama assign the devices: the last
/// `compute.gpu_layers` of `layers` go to the GPUs, and every layer of another stage to the CPU.
/// The output layer counts as one more layer of a range that ends the model.
llama_model_ptr load_for_devices(const SliceLoader& slice, LayerRange layers,
                                 const ComputeOptions& compute, bool repacks, bool predicts);

/// For a stage whose weights are loaded. Null unless it uses a GPU and has experts in RAM.
std::unique_ptr<kernels::GpuExperts> gpu_for_experts(const llama_model& model,
                                                     const ComputeOptions& compute);

/// Makes libmtmd take the first of the GPUs for a projector. False if there is none.
bool choose_projector_gpu(const ComputeOptions& compute);

/// The BLAS back end would claim large products before the kernels see them.
void unload_blas();

}  // namespace baton
