#pragma once

// The one place that asks the system and ggml what a machine has. All decisions are made from its
// answer, so they can be tested on described machines.

#include <cstdint>
#include <string>
#include <vector>

#include "base/memory.h"

namespace baton {

/// A GPU as one of ggml's back ends reports it.
struct Device {
  /// Such as "CUDA0", and "NVIDIA GeForce RTX 4090".
  std::string name;
  std::string description;
  /// The same under every back end. May be empty.
  std::string bus_id;
  bool is_integrated = false;
  std::uint64_t free_bytes = 0;
  std::uint64_t total_bytes = 0;
};

struct Hardware {
  FreeMemory ram;
  /// In ggml's order, which has a card's own back end before Vulkan.
  std::vector<Device> devices;
};

/// Without `with_devices` no GPU is touched, which saves its driver's memory.
Hardware read_hardware(bool with_devices = true);

}  // namespace baton
