#pragma once

#include <memory>
#include <mutex>

#include "stage/groups/all_reduce.h"
#include "stage/llama_stage.h"

namespace baton {

/// One machine's part of a stage whose layers a group divides. To the ring, the leader is the whole
/// stage: it gives each step to the others, and gathers their logits and what they save.
class MemberStage final : public Stage {
 public:
  /// The slice is that of the member's share. The rest is as for a `LlamaStage`.
  MemberStage(Division division, const ByteSource& slice, const CutPoints& cuts,
              const StageLimits& limits, const ComputeOptions& compute,
              const ModelFile* file = nullptr);

  /// Only the leader runs steps. Throws `GroupBroken`.
  void run(Step& step) override;
  void check(const Step& step) const override;
  /// Also leaves the group.
  void clear() override;
  const CutPoints& cuts() const override { return own_.cuts(); }
  Predictor* predictor() override { return own_.predictor(); }
  std::optional<KvShape> kv_shape() const override { return own_.kv_shape(); }
  void join(const std::shared_ptr<Exchange>& exchange) override;
  void follow() override;

 private:
  std::shared_ptr<Exchange> links();
  std::vector<KvLoad> loads_for(int rank, const Step& step) const;
  bool is_answered(const Step& step) const;
  void gather_logits(Step& step, std::span<const Step> parts) const;
  void gather_saved(Step& step, std::span<const Step> parts) const;

  const Division division_;
  AllReduce sums_{division_};
  LlamaStage own_;
  std::mutex mutex_;
  std::shared_ptr<Exchange> exchange_;
};

/// A `MemberStage` if there is a division, and else a `LlamaStage`.
std::unique_ptr<Stage> load_stage(const ByteSource& slice, const CutPoints& cuts,
                                  const std::optional<Division>& division,
                                  const StageLimits& limits, const ComputeOptions& compute,
                                  const ModelFile* file = nullptr, bool predicts = false);

}  // namespace baton
