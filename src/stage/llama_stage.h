#pragma once

#include <memory>

#include "base/file.h"
#include "baton/options.h"
#include "stage/groups/kv_shares.h"
#include "stage/limits.h"
#include "stage/stage.h"

namespace baton {

class AllReduce;
class ModelFile;

/// One slice of a model, loaded into libllama, with its KV cache.
class LlamaStage final : public Stage {
 public:
  /// Reads `slice` (see model/slice.h), which is not needed afterwards. Only the head has the
  /// `file`, which must outlive the stage. A stage needs it to read tokens, and to run the
  /// prediction layer, as a last stage with an entry does if it `predicts`. Throws `OutOfMemory` if
  /// an allocation fails. A member of a group has `sums`, which must outlive the stage too.
  LlamaStage(const ByteSource& slice, const CutPoints& cuts, const StageLimits& limits,
             const ComputeOptions& compute, const ModelFile* file = nullptr, bool predicts = false,
             AllReduce* sums = nullptr);
  /// The whole model, which reads tokens.
  LlamaStage(const ModelFile& file, const StageLimits& limits, const ComputeOptions& compute);
  ~LlamaStage() override;

  void run(Step& step) override;
  void check(const Step& step) const override;
  void clear() override;
  const CutPoints& cuts() const override;
  Predictor* predictor() override;
  std::optional<KvShape> kv_shape() const override;
  /// Nothing unless the piece is of one of the main layers that the stage holds.
  std::optional<PieceFormat> format_of(const KvPiece& piece) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
