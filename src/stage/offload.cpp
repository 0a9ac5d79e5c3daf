#include "stage/offload.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "stage/device.h"

namespace baton {
namespace {

/// How many of `layers` each GPU takes, by its free memory, as a share for libllama.
std::vector<float> shares_of(std::span<const ggml_backend_dev_t> gpus, int layers) {
  std::vector<float> shares;
  for (ggml_backend_device* const gpu : gpus) {
    std::size_t free = 0;
    std::size_t total = 0;
    ggml_backend_dev_memory(gpu, &free, &total);
    shares.push_back(static_cast<float>(std::max<std::size_t>(free, 1)));
  }
  const float all = std::reduce(shares.begin(), shares.end());
  // A layer goes to the device whose share its start lies in. Ending half a layer early keeps
  // rounding from moving the next one.
  for (float& share : shares) share *= (static_cast<float>(layers) - 0.5F) / all;
  return shares;
}

}  // namespace

llama_model_ptr load_for_devices(const SliceLoader& slice, LayerRange layers,
                                 const ComputeOptions& compute, bool repacks, bool predicts) {
  const LlamaGuard guard;
  llama_model_params params = cpu_model_params();
  params.use_extra_bufts = repacks && !compute.kernels;
  params.no_host = compute.kernels;
  std::vector<ggml_backend_dev_t> devices = find_gpus();
  if (compute.gpu_layers == 0 || devices.empty()) return slice.load(params, predicts);

  // libllama divides the model's last layers among the devices, so those of later stages need a
  // share of their own.
  const int later = layers.end < slice.layers() ? slice.layers() - layers.end + 1 : 0;
  const int own = layers.size() + (later == 0 ? 1 : 0);
  const int on_gpus = compute.gpu_layers < 0 ? own : std::min(compute.gpu_layers, own);
  std::vector<float> shares = shares_of(devices, on_gpus);
  shares.push_back(later > 0 ? static_cast<float>(later) + 0.5F : 0);
  shares.resize(std::max(shares.size(), llama_max_devices()));
  if (later > 0) devices.push_back(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
  devices.push_back(nullptr);
  params.devices = devices.data();
  params.tensor_split = shares.data();
  params.n_gpu_layers = on_gpus + later;

  std::vector<int> spilled(std::clamp(compute.cpu_expert_layers, 0, layers.size()));
  std::iota(spilled.begin(), spilled.end(), layers.begin);
  const std::string experts = fmt::format(R"(^blk\.({})\.ffn_\w+exps\.)", fmt::join(spilled, "|"));
  const std::array<llama_model_tensor_buft_override, 2> overrides = {
      {{experts.c_str(), ggml_backend_cpu_buffer_type()}, {nullptr, nullptr}}};
  // With no override at all, libllama would take the CPU for a second GPU to pipeline through.
  if (!spilled.empty() || later > 0) params.tensor_buft_overrides = overrides.data();
  return slice.load(params, predicts);
}

}  // namespace baton
