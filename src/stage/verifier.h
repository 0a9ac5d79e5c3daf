#pragma once

#include <span>
#include <vector>

#include "baton/options.h"
#include "schedule/step.h"
#include "stage/cuts/cut_checker.h"
#include "stage/limits.h"

namespace baton {

/// Runs the same rows through the whole model and through splits of it, on the CPU with
/// llama.cpp's own kernels. The whole model is libllama on the mapped file, so the system may drop
/// its pages, and a split's stages are loaded one after another; a group's members all at once.
class Verifier {
 public:
  /// The slices must be made for steps of this many rows.
  static constexpr int kStepRows = 64;
  /// Baton's kernels and GPUs round their inputs in other ways than llama.cpp's CPU does.
  static constexpr float kDriftOfRounding = 0.05F;

  /// Runs the whole model on a prompt of `tokens`, a short one beside it, and two steps of both.
  Verifier(const ModelFile& model, int tokens, int threads, ProgressCallback on_progress = {},
           std::string cache_type_k = "f16", std::string cache_type_v = "f16");

  std::size_t logits() const { return expected_.size(); }

  /// The largest difference from the whole model's logits, as a share of the largest of them. It
  /// is 0 only if all are equal, and NaN if one is. On Baton's own `kernels` they never are.
  float drift(std::span<const CheckedSlice> slices, bool kernels = false) const;
  /// The same on any device. With no slices, the whole model is one stage.
  float drift_on(std::span<const CheckedSlice> slices, const ComputeOptions& compute) const;

  /// Whether the last steps give the same bits on new stages, which have only what the KV store
  /// would have saved of the earlier ones. Throws `kBadModel` if it cannot save this model's
  /// caches.
  bool restores_exactly(std::span<const CheckedSlice> slices) const;

 private:
  std::vector<Step> looked_up() const;
  void make_steps(int tokens);
  void run_whole();
  void tell(std::string activity) const;

  const ModelFile& model_;
  StageLimits limits_;
  ComputeOptions compute_;
  ProgressCallback on_progress_;
  std::vector<Step> steps_;
  std::vector<float> expected_;
};

}  // namespace baton
