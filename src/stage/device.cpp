#include "stage/device.h"

#include <fmt/ranges.h>
#include <ggml-backend.h>

#include <vector>

#include "base/fail.h"
#include "base/machine.h"
#include "kernels/kernels.h"
#include "model/llama_runtime.h"

namespace baton {

Device find_device(const ComputeOptions& options) {
  if (options.threads < 0 || options.threads > GGML_MAX_N_THREADS) {
    fail(ErrorKind::kInvalidArgument, "the number of threads must be between 1 and {}, not {}",
         GGML_MAX_N_THREADS, options.threads);
  }
  const LlamaGuard guard;
  std::vector<std::string> parts;
  std::uint64_t gpu_bytes = 0;
  for (std::size_t i = 0; options.gpu_layers != 0 && i < ggml_backend_dev_count(); ++i) {
    ggml_backend_device* const device = ggml_backend_dev_get(i);
    const auto type = ggml_backend_dev_type(device);
    if (type != GGML_BACKEND_DEVICE_TYPE_GPU && type != GGML_BACKEND_DEVICE_TYPE_IGPU) continue;
    std::size_t free = 0;
    std::size_t total = 0;
    ggml_backend_dev_memory(device, &free, &total);
    gpu_bytes += free;
    parts.push_back(fmt::format("{} ({})", ggml_backend_dev_name(device),
                                ggml_backend_dev_description(device)));
  }
  const bool all_on_gpu = !parts.empty() && options.gpu_layers < 0;
  const int threads = options.threads > 0 ? options.threads : physical_cores();
  if (!all_on_gpu) {
    parts.push_back(fmt::format("CPU ({} kernels, {} thread{})",
                                options.kernels ? kernels::target_name() : "llama.cpp's", threads,
                                threads == 1 ? "" : "s"));
  }
  return {fmt::format("{}", fmt::join(parts, " and ")),
          all_on_gpu ? gpu_bytes : gpu_bytes + free_memory_bytes(), threads};
}

}  // namespace baton
