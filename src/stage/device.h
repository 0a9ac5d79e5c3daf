#pragma once

#include <ggml-backend.h>

#include <vector>

#include "base/capacity.h"
#include "baton/options.h"

namespace baton {

/// The planner's choice of what goes to a machine's GPU.
struct Offload {
  int gpu_layers = 0;
  int cpu_expert_layers = 0;

  ComputeOptions applied_to(ComputeOptions options) const {
    options.gpu_layers = gpu_layers;
    options.cpu_expert_layers = cpu_expert_layers;
    return options;
  }

  bool operator==(const Offload&) const = default;
};

/// Throws `kInvalidArgument` for a number that makes no sense.
int thread_count(const ComputeOptions& options);

/// The GPUs that libllama would choose: each once, and integrated ones only if there are no others.
std::vector<ggml_backend_dev_t> find_gpus();

/// What this machine has to offer now, with speeds that are only typical.
Capacity find_capacity(const ComputeOptions& options);

}  // namespace baton
