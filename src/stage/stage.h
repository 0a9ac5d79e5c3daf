#pragma once

#include <memory>

#include "base/file.h"
#include "baton/options.h"
#include "stage/limits.h"
#include "stage/seams.h"
#include "stage/step.h"

namespace baton {

class ModelFile;
class Predictor;

/// One slice of a model, loaded into libllama, with its KV cache. For one thread at a time.
class Stage {
 public:
  /// Reads all of `slice` (see model/slice.h), which is not needed afterwards. A last stage
  /// also runs the prediction layer of `predicting`, which must outlive it, unless that is null.
  Stage(const ByteSource& slice, const Seams& seams, const StageLimits& limits,
        const ComputeOptions& compute, const ModelFile* predicting = nullptr);
  ~Stage();

  /// Checks the step, applies it and replaces its values. The first stage reads the tokens'
  /// embeddings, unless it `reads_tokens` themselves, and the others read hidden states.
  void run(Step& step);
  /// Throws `kInvalidArgument` for a step that `run` would refuse unseen. For any thread.
  void check(const Step& step) const;
  /// Forgets every sequence.
  void clear();
  bool reads_tokens() const;
  /// Null unless it runs a prediction layer, which needs every step's tokens.
  Predictor* predictor();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
