#include "stage/device.h"

#include <fmt/ranges.h>
#include <ggml-backend.h>

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "base/machine.h"
#include "base/memory.h"
#include "kernels/kernels.h"
#include "llama/runtime.h"

namespace baton {
namespace {

std::uint64_t with_headroom(std::uint64_t free_bytes) { return free_bytes / 10 * 9; }

std::string_view id_of(ggml_backend_dev_t device) {
  ggml_backend_dev_props properties{};
  ggml_backend_dev_get_props(device, &properties);
  return properties.device_id != nullptr ? properties.device_id : "";
}

}  // namespace

std::vector<ggml_backend_dev_t> find_gpus() {
  std::vector<ggml_backend_dev_t> gpus;
  for (const auto type : {GGML_BACKEND_DEVICE_TYPE_GPU, GGML_BACKEND_DEVICE_TYPE_IGPU}) {
    for (std::size_t i = 0; i < ggml_backend_dev_count(); ++i) {
      ggml_backend_device* const device = ggml_backend_dev_get(i);
      if (ggml_backend_dev_type(device) != type) continue;
      // CUDA and Vulkan both offer an NVIDIA card.
      if (id_of(device).empty() || std::ranges::count(gpus, id_of(device), id_of) == 0)
        gpus.push_back(device);
    }
    if (!gpus.empty()) break;
  }
  return gpus;
}

int thread_count(const ComputeOptions& options) {
  if (options.threads < 0 || options.threads > GGML_MAX_N_THREADS) {
    fail(ErrorKind::kInvalidArgument, "the number of threads must be between 1 and {}, not {}",
         GGML_MAX_N_THREADS, options.threads);
  }
  return options.threads > 0 ? options.threads : physical_cores();
}

Capacity find_capacity(const ComputeOptions& options) {
  const int threads = thread_count(options);
  const LlamaGuard guard;
  Capacity capacity{.ram_bytes = options.memory_bytes,
                    .gpu_layers = options.gpu_layers,
                    .cpu_expert_layers = options.cpu_expert_layers};
  const FreeMemory ram = free_memory();
  if (options.memory_bytes == 0) {
    capacity.ram_bytes = with_headroom(ram.bytes);
    capacity.ram_id = ram.ram_id;
  }
  if (options.gpu_memory_bytes == 0) capacity.gpu_id = ram.ram_id;
  std::vector<std::string> parts;
  for (ggml_backend_device* const gpu : find_gpus()) {
    if (options.gpu_layers == 0) break;
    std::size_t free = 0;
    std::size_t total = 0;
    ggml_backend_dev_memory(gpu, &free, &total);
    capacity.gpu_bytes += with_headroom(free);
    capacity.gpu_shares_ram =
        ggml_backend_dev_type(gpu) == GGML_BACKEND_DEVICE_TYPE_IGPU ||
        std::string_view(ggml_backend_dev_description(gpu)).starts_with("Apple");
    parts.push_back(
        fmt::format("{} ({})", ggml_backend_dev_name(gpu), ggml_backend_dev_description(gpu)));
  }
  if (!parts.empty() && options.gpu_memory_bytes > 0) capacity.gpu_bytes = options.gpu_memory_bytes;
  parts.push_back(fmt::format("CPU ({} kernels, {} thread{})",
                              options.kernels ? kernels::target_name() : "llama.cpp's", threads,
                              threads == 1 ? "" : "s"));
  capacity.description = fmt::format("{}", fmt::join(parts, " and "));
  return capacity;
}

}  // namespace baton
