#include "cli/doctor/doctor.h"

#include <sys/utsname.h>

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "base/machine.h"
#include "base/scratch_folder.h"
#include "base/text.h"
#include "cli/doctor/findings.h"
#include "llama/runtime.h"
#include "llama/versions.h"
#include "stage/device.h"

namespace baton::cli {
namespace {

void examine_memory(const ComputeOptions& compute, Findings& findings) {
  const Hardware hardware = read_hardware();
  const Capacity capacity = capacity_of(hardware, compute);
  const auto budget = [](std::uint64_t free, std::uint64_t total, std::uint64_t lent) {
    return Finding{
        .summary = fmt::format("{} of {} free, and {} for Baton", format_bytes(free),
                               format_bytes(total), lent > 0 ? format_bytes(lent) : "none"),
        .figures = {{"free_bytes", free}, {"total_bytes", total}, {"budget_bytes", lent}}};
  };
  Finding ram = budget(hardware.ram.bytes, hardware.ram.total_bytes, capacity.ram_bytes);
  ram.subject = "RAM";
  if (capacity.ram_bytes > hardware.ram.bytes) {
    ram.verdict = Finding::Verdict::kProblem;
    ram.remedy = "Lower --memory, or close other programs.";
  }
  findings.add(ram);
  for (const Device& device : hardware.devices) {
    const auto used = std::ranges::find(capacity.gpus, device.name, &Gpu::name);
    const bool is_used = used != capacity.gpus.end();
    Finding gpu = budget(device.free_bytes, device.total_bytes, is_used ? used->bytes : 0);
    gpu.subject = device.name;
    gpu.summary = fmt::format("{}{}{}; {}{}", device.description,
                              device.bus_id.empty() ? "" : " at ", device.bus_id, gpu.summary,
                              is_used && capacity.gpu_shares_ram ? ", out of the RAM" : "");
    if (is_used && used->bytes > device.free_bytes) {
      gpu.verdict = Finding::Verdict::kProblem;
      gpu.remedy = "Lower --gpu-memory, or close other programs.";
    }
    findings.add(gpu);
  }
  if (!hardware.devices.empty()) return;
  if (std::error_code ignored; !std::filesystem::exists("/dev/nvidia0", ignored))
    return findings.add({"GPU", "llama.cpp finds none"});
  findings.add({"GPU", "there is an NVIDIA card, but llama.cpp does not find it",
                Finding::Verdict::kProblem,
                "See that `nvidia-smi` works and CUDA_VISIBLE_DEVICES is unset, and build with "
                "BATON_LLAMA_BUILD=cuda."});
}

Finding examine_cache(const std::filesystem::path& folder) try {
  const ScratchFolder scratch(folder);
  File::append_to(scratch.path / "probe").append(std::string_view("probe"));
  const std::uint64_t room = std::filesystem::space(folder).available;
  const bool is_tight = room < (std::uint64_t{10} << 30);
  return {
      "Cache",
      fmt::format("{}, with {} free", folder.string(), format_bytes(room)),
      is_tight ? Finding::Verdict::kNote : Finding::Verdict::kOk,
      is_tight ? "Layers that do not fit there are sent again at each start; see --cache-dir." : "",
      {{"free_bytes", room}}};
} catch (const std::exception& error) {
  return {"Cache", error.what(), Finding::Verdict::kProblem,
          "Give --cache-dir a folder that this user can write."};
}

}  // namespace

bool examine(const DoctorSettings& settings, std::ostream& out) {
  const EngineOptions& options = settings.serve.engine;
  ComputeOptions cpu = options.compute;
  cpu.gpu_layers = 0;
  const std::string processor = find_capacity(cpu).description;
  utsname system{};
  ::uname(&system);

  Findings findings(out, settings.as_json);
  findings.begin_section("This machine");
  findings.add({"Release", fmt::format("baton {}, llama.cpp {}", version(), llama_build())});
  findings.add(
      {"System", fmt::format("{} {} on {}", system.sysname, system.release, system.machine)});
  findings.add({"Processor", fmt::format("{}; {}", processor_name(), processor)});
  examine_memory(options.compute, findings);
  findings.add(examine_cache(cache_dir_or_default(options.model.cache_dir)));
  examine_devices(options, findings);
  examine_links(options, findings);
  return findings.conclude();
}

}  // namespace baton::cli
