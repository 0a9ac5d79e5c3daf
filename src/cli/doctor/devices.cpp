#include "base/fail.h"
#include "base/scratch_folder.h"
#include "cli/doctor/doctor.h"
#include "cli/doctor/findings.h"
#include "model/sample_model.h"
#include "stage/device.h"
#include "stage/speed.h"
#include "stage/verifier.h"

namespace baton::cli {
namespace {

/// A generated model, and what llama.cpp alone makes of it on the CPU.
class Specimen {
 public:
  Specimen(const std::filesystem::path& path, int experts, const EngineOptions& options)
      : model_(written(path, experts)),
        checker_(model_, Verifier::kStepRows),
        verifier_(model_, Verifier::kStepRows + 8, options.compute.threads, {},
                  options.cache_type_k, options.cache_type_v) {
    for (int layer = 0; layer < kSampleLayers; ++layer)
      slices_.push_back(checker_.slice({layer, layer + 1}));
  }

  /// `remedy` is for the case that it fails.
  Finding run(std::string subject, const ComputeOptions& compute, bool is_split,
              std::string remedy) const {
    Finding finding{std::move(subject)};
    try {
      const float drift = verifier_.drift_on(
          is_split ? std::span(slices_) : std::span<const CheckedSlice>(), compute);
      finding.summary = fmt::format("the logits differ by {:.2g}% of the largest", 100 * drift);
      finding.figures["drift"] = drift;
      if (drift <= Verifier::kDriftOfRounding) return finding;
      finding.summary += ", which is more than rounding";
    } catch (const std::exception& error) {
      finding.summary = error.what();
    }
    finding.verdict = Finding::Verdict::kProblem;
    finding.remedy = std::move(remedy);
    return finding;
  }

 private:
  static std::filesystem::path written(const std::filesystem::path& path, int experts) {
    write_sample_model(path, experts);
    return path;
  }

  ModelFile model_;
  CutChecker checker_;
  Verifier verifier_;
  std::vector<CheckedSlice> slices_;
};

Finding time_device(const std::string& name, const ComputeOptions& compute, const Speed& cpu,
                    Speed& speed) try {
  speed = time_probe(compute, compute.gpu_layers);
  const bool is_slower = speed.bytes_per_second < cpu.bytes_per_second;
  return {name + ", speed",
          fmt::format("{:.3g} GB of weights a second for one token, and {:.3g} GFLOPS on a prompt",
                      speed.bytes_per_second / 1e9, 2 * speed.products_per_second / 1e9),
          is_slower ? Finding::Verdict::kNote : Finding::Verdict::kOk,
          is_slower ? "It is slower than the CPU. Leave it out with -dev, or -ngl 0." : "",
          {{"bytes_per_second", speed.bytes_per_second},
           {"products_per_second", speed.products_per_second}}};
} catch (const std::exception& error) {
  return {name + ", speed", error.what(), Finding::Verdict::kProblem, "Free some of its memory."};
}

}  // namespace

void examine_devices(const EngineOptions& options, Findings& findings) {
  constexpr int kExperts = 32;
  findings.begin_section("Generated models, against llama.cpp on the CPU");
  const ScratchFolder scratch(std::filesystem::temp_directory_path());
  const Specimen dense(scratch.path / "dense.gguf", 0, options);
  const Specimen mixture(scratch.path / "mixture.gguf", kExperts, options);
  const auto run_all = [&](const std::string& name, const ComputeOptions& compute,
                           const std::string& remedy) {
    findings.add(dense.run(name + ", whole", compute, false, remedy));
    findings.add(dense.run(name + ", split", compute, true, remedy));
    findings.add(mixture.run(name + ", split with experts", compute, true, remedy));
  };
  const ComputeOptions plain{.threads = options.compute.threads,
                             .kernels = options.compute.kernels};

  ComputeOptions compute = plain;
  compute.gpu_layers = 0;
  run_all("CPU", compute, "Run with --kernels off, and report this.");
  Speed cpu;
  findings.add(time_device("CPU", compute, {0, 0}, cpu));

  ComputeOptions together = plain;
  for (const Gpu& gpu : find_capacity(options.compute).gpus) {
    const std::string remedy =
        "Update its driver, or leave it out with -dev or -ngl 0; and report this.";
    compute = plain;
    compute.devices = {gpu.name};
    run_all(gpu.name, compute, remedy);
    ComputeOptions spilled = compute;
    spilled.cpu_expert_layers = kSampleLayers;
    spilled.op_offload = options.compute.op_offload.value_or(true);
    findings.add(mixture.run(gpu.name + ", experts in RAM", spilled, true,
                             "Try --no-op-offload, and report this."));
    Speed speed;
    findings.add(time_device(gpu.name, compute, cpu, speed));
    together.devices.push_back(gpu.name);
    together.tensor_split.push_back(1);
  }
  if (together.devices.size() > 1) {
    findings.add(dense.run("All GPUs together", together, false,
                           "Start a worker for each, with -dev; and report this."));
  }
}

}  // namespace baton::cli
