#pragma once

#include <llama.h>

#include <string>
#include <string_view>

#include "baton/options.h"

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
  /// False keeps llama.cpp's own kernels to the weights' layout in the file.
  bool repacks = true;
  /// If not 0, the windowed layers' cache has room for this many windows and a step, in place of a
  /// cell for each of the pool's. See `Survey::window`.
  int windows = 0;
  /// Steps may save and restore KV.
  bool stores = false;
  /// The most rows of a step that get logits, for which a GPU must have room. 0: all.
  int sampled_rows = 0;

  static constexpr int kMaxSequences = 256;
  static constexpr int kMaxStepRows = 4096;
  static constexpr int kMaxContextTokens = 1 << 24;
};

/// Throws `kInvalidArgument` unless a KV cache can have the type of that name.
ggml_type cache_type(std::string_view name);

/// Throws `kInvalidArgument` for limits that are out of range. For `has_streams`, see `Survey`.
llama_context_params context_params(const StageLimits& limits, const ComputeOptions& compute,
                                    bool has_streams = false);

}  // namespace baton
