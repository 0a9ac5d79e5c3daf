#include "stage/device.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <regex>

#include "base/fail.h"
#include "base/machine.h"
#include "base/text.h"
#include "kernels/kernels.h"

namespace baton {
namespace {

std::uint64_t with_headroom(std::uint64_t free_bytes) { return free_bytes / 10 * 9; }

bool is_apple(const Device& device) { return device.description.starts_with("Apple"); }

/// CUDA calls a DGX Spark or a Jetson a card like any other, but gives the machine's RAM as its
/// memory. It does the same for a card that is told to use unified memory.
bool shares_ram(const Device& device, const FreeMemory& ram) {
  const auto [least, most] = std::minmax(device.total_bytes, ram.total_bytes);
  return device.is_integrated || is_apple(device) || most - least <= most / 1000 ||
         device.free_bytes > device.total_bytes;
}

[[noreturn]] void reject_device(std::string_view flag, std::string_view name,
                                std::span<const Device> known) {
  std::vector<std::string> names(known.size());
  std::ranges::transform(known, names.begin(), &Device::name);
  fail(ErrorKind::kInvalidArgument, "{} names the device '{:.100}', but it can only be {}", flag,
       name, fmt::join(names, " or "));
}

/// As libllama chooses: integrated GPUs only if there are no others, and each card once.
std::vector<Device> choose_devices(const std::vector<Device>& all, const ComputeOptions& options) {
  if (all.empty() || !options.uses_gpus()) return {};
  std::vector<Device> wanted;
  for (const std::string& name : options.devices) {
    const auto found = std::ranges::find(all, lower_case(name),
                                         [](const Device& one) { return lower_case(one.name); });
    if (found == all.end()) reject_device("-dev", name, all);
    wanted.push_back(*found);
  }
  if (wanted.empty()) {
    wanted = all;
    if (!std::ranges::all_of(all, &Device::is_integrated))
      std::erase_if(wanted, [](const Device& one) { return one.is_integrated; });
  }
  // CUDA and Vulkan both offer an NVIDIA card.
  const auto card_of = [](const Device& one) { return one.bus_id.empty() ? one.name : one.bus_id; };
  std::vector<Device> chosen;
  for (const Device& device : wanted) {
    if (std::ranges::count(chosen, card_of(device), card_of) == 0 && chosen.size() < kMostGpus)
      chosen.push_back(device);
  }
  return chosen;
}

TensorOverride read_override(const std::string& text, std::span<const Device> chosen) {
  const std::size_t equals = text.rfind('=');
  const std::string place = text.substr(equals + 1);
  if (place == "CPU" || place.ends_with("_Host")) return {text.substr(0, equals)};
  const auto found = std::ranges::find(chosen, place, &Device::name);
  if (found == chosen.end()) reject_device("-ot, beside CPU,", place, chosen);
  return {text.substr(0, equals), static_cast<int>(found - chosen.begin())};
}

std::vector<Gpu> offer_gpus(std::span<const Device> chosen, const FreeMemory& ram,
                            const ComputeOptions& options) {
  // A control group limits RAM, but not a card's memory.
  const std::string machine = ram.ram_id.substr(0, ram.ram_id.find('/'));
  double all_free = 0;
  for (const Device& device : chosen) all_free += static_cast<double>(device.free_bytes + 1);
  std::vector<Gpu> gpus;
  for (const Device& device : chosen) {
    // What Metal reports is a limit that has headroom already, and that its owner may have raised.
    Gpu gpu{device.name, is_apple(device) ? device.free_bytes : with_headroom(device.free_bytes),
            machine + "/" + (device.bus_id.empty() ? device.name : device.bus_id)};
    if (options.gpu_memory_bytes > 0) {
      gpu.bytes = static_cast<std::uint64_t>(static_cast<double>(device.free_bytes + 1) / all_free *
                                             static_cast<double>(options.gpu_memory_bytes));
      gpu.id.clear();
    }
    if (gpus.size() < options.tensor_split.size()) gpu.share = options.tensor_split[gpus.size()];
    gpus.push_back(std::move(gpu));
  }
  return gpus;
}

}  // namespace

int Offload::gpu_layers() const { return std::reduce(layers_by_gpu.begin(), layers_by_gpu.end()); }

std::string Offload::as_flags() const {
  return fmt::format(
      "-ngl {} --n-cpu-moe {}{}", gpu_layers(), cpu_expert_layers,
      layers_by_gpu.size() > 1 ? fmt::format(" -ts {}", fmt::join(layers_by_gpu, ",")) : "");
}

ComputeOptions Offload::applied_to(ComputeOptions options) const {
  options.gpu_layers = gpu_layers();
  options.cpu_expert_layers = cpu_expert_layers;
  options.tensor_split.assign(layers_by_gpu.begin(), layers_by_gpu.end());
  return options;
}

ComputeOptions beside_last_layer(ComputeOptions options) {
  if (options.gpu_layers != 0) options.gpu_layers = -1;
  options.cpu_expert_layers = 0;
  options.tensor_overrides.clear();
  std::vector<float>& shares = options.tensor_split;
  while (!shares.empty() && shares.back() == 0) shares.pop_back();
  if (!shares.empty()) std::fill(shares.begin(), shares.end() - 1, 0);
  return options;
}

int thread_count(const ComputeOptions& options) {
  if (options.threads < 0 || options.threads > GGML_MAX_N_THREADS) {
    fail(ErrorKind::kInvalidArgument, "the number of threads must be between 1 and {}, not {}",
         GGML_MAX_N_THREADS, options.threads);
  }
  return options.threads > 0 ? options.threads : physical_cores();
}

void check_compute(const ComputeOptions& options) {
  thread_count(options);
  for (const float share : options.tensor_split) check_range("a share of -ts", share, 0, 1e15F);
  check_range("the number of items in -ot", options.tensor_overrides.size(), 0, 1024);
  for (const std::string& text : options.tensor_overrides) {
    const std::size_t equals = text.rfind('=');
    if (equals == std::string::npos || equals == 0 || equals > 1000) {
      fail(ErrorKind::kInvalidArgument,
           "-ot takes PATTERN=DEVICE, such as exps=CPU, with at most 1,000 characters; not "
           "'{:.100}'",
           text);
    }
    try {
      std::regex().assign(text.substr(0, equals));
    } catch (const std::regex_error& error) {
      fail(ErrorKind::kInvalidArgument, "the pattern of -ot {:.100} is no regular expression: {}",
           text, error.what());
    }
  }
}

std::vector<int> divide_layers(std::span<const float> shares, int layers) {
  const double all = std::accumulate(shares.begin(), shares.end(), 0.0);
  std::vector<int> counts;
  double so_far = 0;
  int given = 0;
  for (const float share : shares) {
    so_far += share;
    const auto end = static_cast<int>(std::lround(so_far / all * layers));
    counts.push_back(end - std::exchange(given, end));
  }
  return counts;
}

Capacity capacity_of(const Hardware& hardware, const ComputeOptions& options) {
  check_compute(options);
  const std::vector<Device> chosen = choose_devices(hardware.devices, options);
  Capacity capacity{.ram_bytes = options.memory_bytes,
                    .gpus = offer_gpus(chosen, hardware.ram, options),
                    .gpu_layers = options.gpu_layers,
                    .cpu_expert_layers = options.cpu_expert_layers,
                    .offloads_experts = options.kernels && options.op_offload != false};
  if (options.memory_bytes == 0) {
    capacity.ram_bytes = with_headroom(hardware.ram.bytes);
    capacity.ram_id = hardware.ram.ram_id;
  }
  std::vector<std::string> parts;
  for (const Device& device : chosen) {
    capacity.gpu_shares_ram |= shares_ram(device, hardware.ram);
    parts.push_back(fmt::format("{} ({})", device.name, device.description));
  }
  for (const std::string& text : options.tensor_overrides) {
    if (!chosen.empty()) capacity.overrides.push_back(read_override(text, chosen));
  }
  const int threads = thread_count(options);
  parts.push_back(fmt::format("CPU ({} kernels, {} thread{})",
                              options.kernels ? kernels::target_name() : "llama.cpp's", threads,
                              threads == 1 ? "" : "s"));
  capacity.description = fmt::format("{}", fmt::join(parts, " and "));
  return capacity;
}

Capacity find_capacity(const ComputeOptions& options) {
  return capacity_of(read_hardware(options.uses_gpus()), options);
}

}  // namespace baton
