#pragma once

#include <llama.h>

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/file.h"
#include "stage/seams.h"

namespace baton {

/// The node with every row's last hidden state, in a model that has a prediction layer.
inline constexpr std::string_view kLastStateNode = "h_pre_norm";

/// What a slice's graph looks like.
struct Survey {
  std::optional<NodeMark> last_state;
  std::set<std::string> packable_weights;
  /// False if a sequence cannot be cut back: recurrent state has no past, and a sliding window's
  /// old cells are reused without libllama saying so.
  bool can_truncate = true;
  /// The recurrent state that each sequence id costs, used or not.
  std::uint64_t state_bytes = 0;
  /// It must encode a prompt before it can decode.
  bool has_encoder = false;
  /// It gives a vector for each sequence, instead of logits.
  bool pools = false;
};

/// Builds the slice's graph on the CPU, without reading its weights. Throws `kBadModel` for a
/// model that libllama rejects or that Baton cannot serve. With
/// `predicts`, the prediction layer's weights are packable too.
Survey survey_slice(const ByteSource& slice,
                    llama_context_params params = llama_context_default_params(),
                    bool predicts = false);

}  // namespace baton
