#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"
#include "baton/options.h"
#include "stage/step.h"

namespace baton {

/// What the head decides for every stage of a ring alike.
struct StageLimits {
  /// Cells in the KV cache.
  int context_tokens = 0;
  /// Sequence ids run from 0 to one less than this.
  int sequences = 0;
  /// The most rows in a step.
  int step_rows = 0;
  std::string cache_type_k = "f16";
  std::string cache_type_v = "f16";

  static constexpr int kMaxSequences = 256;
  static constexpr int kMaxStepRows = 4096;
  static constexpr int kMaxContextTokens = 1 << 24;
};

/// The bytes that a value takes in a KV cache of this type. Throws for an unknown type.
double cache_bytes_per_value(std::string_view type);

/// Where a stage stands in its ring. A stage that is both first and last has the whole model.
struct StagePlace {
  bool is_first = true;
  bool is_last = true;
};

class ModelFile;
class Predictor;

/// One slice of a model, loaded into libllama, with its KV cache. For one thread at a time.
class Stage {
 public:
  /// Reads all of `slice` (see model/slice.h), which is not needed afterwards. A last stage
  /// also runs the prediction layer of `predicting`, which must outlive it, unless that is null.
  Stage(const ByteSource& slice, StagePlace place, const StageLimits& limits,
        const ComputeOptions& compute, const ModelFile* predicting = nullptr);
  ~Stage();

  /// Checks the step, applies it and replaces its values. The first stage reads the tokens'
  /// embeddings, unless it `reads_tokens` themselves, and the others read hidden states.
  void run(Step& step);
  bool reads_tokens() const;
  /// Null unless it runs a prediction layer, which needs every step's tokens.
  Predictor* predictor();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
