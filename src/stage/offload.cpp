#include "stage/offload.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <ranges>

#include "llama/internals.h"
#include "model/model_file.h"
#include "stage/device.h"
#include "stage/tensor_roles.h"

namespace baton {
namespace {

ggml_backend_dev_t device_of(const Gpu& gpu) { return ggml_backend_dev_by_name(gpu.name.c_str()); }

/// By the shares, or else by the GPUs' memory.
std::vector<int> layers_by_gpu(std::span<const Gpu> gpus, int layers) {
  const bool has_shares = std::ranges::any_of(gpus, [](const Gpu& one) { return one.share > 0; });
  std::vector<float> shares;
  for (const Gpu& gpu : gpus)
    shares.push_back(has_shares ? gpu.share : static_cast<float>(gpu.bytes + 1));
  return divide_layers(shares, layers);
}

/// libllama gives a layer to the device in whose share its start lies. With every border half a
/// layer early, rounding moves none.
std::vector<float> shares_for(std::span<const int> counts) {
  std::vector<float> shares(counts.begin(), counts.end());
  const auto is_used = [](float share) { return share > 0; };
  *std::ranges::find_if(std::views::reverse(shares), is_used) += 0.5F;
  *std::ranges::find_if(shares, is_used) -= 0.5F;
  shares.resize(std::max(shares.size(), llama_max_devices()));
  return shares;
}

}  // namespace

llama_model_ptr load_for_devices(const SliceLoader& slice, LayerRange layers,
                                 const ComputeOptions& compute, bool repacks, bool predicts) {
  const LlamaGuard guard;
  llama_model_params params = cpu_model_params();
  params.use_extra_bufts = repacks && !compute.kernels;
  params.no_host = compute.kernels;
  const Capacity machine = find_capacity(compute);
  if (machine.gpus.empty()) return slice.load(params, predicts);

  // libllama divides the model's last layers among the devices, so those of later stages need a
  // share of their own.
  const int later = layers.end < slice.layers() ? slice.layers() - layers.end + 1 : 0;
  const int own = layers.size() + (later == 0 ? 1 : 0);
  const int on_gpus = compute.gpu_layers < 0 ? own : std::min(compute.gpu_layers, own);
  std::vector<ggml_backend_dev_t> devices;
  std::vector<int> counts;
  for (int gpu = 0; const int count : layers_by_gpu(machine.gpus, on_gpus)) {
    if (count > 0 || std::ranges::count(machine.overrides, gpu, &TensorOverride::gpu) > 0) {
      devices.push_back(device_of(machine.gpus[gpu]));
      counts.push_back(count);
    }
    ++gpu;
  }
  if (later > 0) {
    devices.push_back(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
    counts.push_back(later);
  }
  devices.push_back(nullptr);
  const std::vector<float> shares = shares_for(counts);
  params.devices = devices.data();
  params.tensor_split = shares.data();
  params.n_gpu_layers = on_gpus + later;

  std::vector<llama_model_tensor_buft_override> overrides;
  overrides.reserve(machine.overrides.size() + 2);
  for (const auto& [pattern, gpu] : machine.overrides) {
    overrides.push_back(
        {pattern.c_str(), gpu == TensorOverride::kCpu
                              ? ggml_backend_cpu_buffer_type()
                              : ggml_backend_dev_buffer_type(device_of(machine.gpus[gpu]))});
  }
  std::vector<int> spilled(std::clamp(compute.cpu_expert_layers, 0, layers.size()));
  std::iota(spilled.begin(), spilled.end(), layers.begin);
  // Even where it matches nothing, an override keeps libllama from pipelining through the devices.
  // That would take four copies of the working memory, and gain nothing under our callback.
  const std::string experts = fmt::format(R"(^blk\.({})\.ffn_\w+exps\.)", fmt::join(spilled, "|"));
  overrides.push_back({experts.c_str(), ggml_backend_cpu_buffer_type()});
  overrides.push_back({nullptr, nullptr});
  params.tensor_buft_overrides = overrides.data();
  return slice.load(params, predicts);
}

std::unique_ptr<kernels::GpuExperts> gpu_for_experts(const llama_model& model,
                                                     const ComputeOptions& compute) {
  std::size_t largest = 0;
  bool has_some_in_ram = false;
  for (const ggml_tensor* weight : weights_of(model)) {
    if (!is_of_experts(weight->name)) continue;
    largest = std::max(largest, ggml_nbytes(weight));
    has_some_in_ram |=
        (weight->flags & kAbsent) == 0 && ggml_backend_buffer_is_host(weight->buffer);
  }
  if (!has_some_in_ram) return nullptr;
  const Capacity machine = find_capacity(compute);
  if (machine.gpus.empty() || !machine.offloads_experts) return nullptr;
  return std::make_unique<kernels::GpuExperts>(device_of(machine.gpus.front()),
                                               kernels::GpuExperts::buffer_bytes(largest),
                                               compute.op_offload == true);
}

bool choose_projector_gpu(const ComputeOptions& compute) {
  const std::vector<Gpu> gpus = find_capacity(compute).gpus;
  // Left to itself it takes ggml's first, and it has no parameter for another.
  if (!gpus.empty() && !compute.devices.empty())
    ::setenv("MTMD_BACKEND_DEVICE", gpus.front().name.c_str(), 1);
  return !gpus.empty();
}

void unload_blas() {
  static const bool done = [] {
    const LlamaGuard started;
    if (ggml_backend_reg* const blas = ggml_backend_reg_by_name("BLAS")) ggml_backend_unload(blas);
    return true;
  }();
  static_cast<void>(done);
}

}  // namespace baton
