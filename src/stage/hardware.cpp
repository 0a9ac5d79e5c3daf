#include "stage/hardware.h"

#include <ggml-backend.h>

#include "llama/runtime.h"

namespace baton {

Hardware read_hardware(bool with_devices) {
  const LlamaGuard guard;
  Hardware hardware{free_memory()};
  for (std::size_t i = 0; with_devices && i < ggml_backend_dev_count(); ++i) {
    ggml_backend_device* const device = ggml_backend_dev_get(i);
    const bool is_integrated = ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_IGPU;
    if (!is_integrated && ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_GPU) continue;
    ggml_backend_dev_props found{};
    ggml_backend_dev_get_props(device, &found);
    hardware.devices.push_back({found.name, found.description,
                                found.device_id != nullptr ? found.device_id : "", is_integrated,
                                found.memory_free, found.memory_total});
  }
  return hardware;
}

}  // namespace baton
