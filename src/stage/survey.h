#pragma once

#include <llama.h>

#include <cstdint>
#include <set>
#include <string>

#include "base/file.h"
#include "stage/limits.h"

namespace baton {

/// What a model's graphs look like.
struct Survey {
  std::set<std::string> packable_weights;
  /// False if a sequence cannot be cut back: recurrent state has no past, and a sliding window's
  /// old cells are reused without libllama saying so.
  bool can_truncate = true;
  /// Sequences cannot share cells, so each has a whole KV cache of its own, which ggml calls a
  /// stream. libllama demands that of DeepSeek V4, and drops MiniMax M3's sparse attention without.
  bool has_streams = false;
  /// What each sequence id costs, used or not: its recurrent state, and each cell of its stream.
  std::uint64_t state_bytes = 0;
  std::uint64_t stream_cell_bytes = 0;
  /// If not 0, the windowed layers have a cache of their own, in which a sequence needs only its
  /// last this many tokens. One such window takes at most `window_bytes`.
  int window = 0;
  std::uint64_t window_bytes = 0;
  /// The graph has the weights that pick the cells for a sparse attention.
  bool has_indexer = false;
  /// As it was asked for, unless the model needs it: without, MiniMax M3's attention is not sparse.
  llama_flash_attn_type flash_attention = LLAMA_FLASH_ATTN_TYPE_AUTO;
  /// The model must encode a prompt before it can decode.
  bool has_encoder = false;
  /// The model gives a vector for each sequence, instead of logits.
  bool pools = false;
  /// Only if prediction was asked about: the floats that the last layer can hand on for each row,
  /// and whether libllama can run a prediction layer within the model on them.
  int last_state_width = 0;
  bool has_prediction_layer = false;

  std::uint64_t sequence_bytes(int cells) const {
    return state_bytes + (stream_cell_bytes * cells);
  }
};

/// Builds the whole model's graphs on the CPU, from a slice's header. Throws `kBadModel` for a
/// model that libllama rejects or that Baton cannot serve. With `predicts` it looks at the
/// prediction layer too.
Survey survey_slice(const ByteSource& slice,
                    llama_context_params params = llama_context_default_params(),
                    bool predicts = false);

/// For a model with streams: about the most sequences, up to those of `limits`, that libllama's
/// graph has room for. It may build attention once for each.
int most_streams(const ByteSource& slice, StageLimits limits);

}  // namespace baton
