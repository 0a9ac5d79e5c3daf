#pragma once

#include <memory>

#include "base/file.h"
#include "baton/options.h"
#include "schedule/step.h"
#include "stage/cuts/cut.h"
#include "stage/limits.h"

namespace baton {

class ModelFile;
class Predictor;

/// One slice of a model, loaded into libllama, with its KV cache. For one thread at a time.
class Stage {
 public:
  /// Reads `slice` (see model/slice.h), which is not needed afterwards. Only the head has the
  /// `file`, which must outlive the stage. A stage needs it to read tokens, and to run the
  /// prediction layer, as a last stage with an entry does if it `predicts`.
  Stage(const ByteSource& slice, const CutPoints& cuts, const StageLimits& limits,
        const ComputeOptions& compute, const ModelFile* file = nullptr, bool predicts = false);
  /// The whole model, which reads tokens.
  Stage(const ModelFile& file, const StageLimits& limits, const ComputeOptions& compute);
  ~Stage();

  /// Checks the step, applies it and replaces its values, which are what crosses the stage's entry.
  void run(Step& step);
  /// Throws `kInvalidArgument` for a step that `run` would refuse unseen. For any thread.
  void check(const Step& step) const;
  /// Forgets every sequence.
  void clear();
  const CutPoints& cuts() const;
  /// Null unless it runs a prediction layer, which needs every step's tokens.
  Predictor* predictor();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
