#pragma once

#include <ggml.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "stage/seams.h"

namespace baton {

/// Carries hidden states into and out of a slice's graph while libllama computes it.
///
/// The batch's token ids are row numbers. Reading them back at the embedding lookup tells which
/// rows a micro-batch holds, since libllama may divide and reorder a batch.
class Boundary {
 public:
  /// Without an entry, it takes embeddings at the lookup.
  Boundary(const Seams& seams, const std::optional<NodeMark>& last_state);

  /// Starts a step. `values` holds each row's input, and gets its output in the same place.
  /// Rows of media are one micro-batch, and reach the graph by themselves in place of the lookup.
  void begin(std::span<float> values, std::size_t rows, bool is_media);
  bool enters_at_lookup() const;

  /// Call for each node in order, before it is computed. Repairs it if need be. True if `visit`
  /// must see the node once it is computed.
  bool wants(ggml_tensor& node);

  /// False once the rest of the graph is not needed.
  bool visit(ggml_tensor& node);

  /// Each row's last hidden state, if that is marked.
  std::span<const float> last_states() const { return last_states_; }

  /// Throws unless every row of the step went in, and came out.
  void check_complete() const;

 private:
  struct Watch {
    NodeMark mark;
    bool is_past_anchor = false;
    int matches = 0;
    const ggml_tensor* node = nullptr;
    std::size_t rows_moved = 0;
  };

  static bool watch(Watch& watched, const ggml_tensor& node);
  std::span<float> row(std::span<float> rows, std::size_t index) const;

  Watch entry_;
  std::optional<Watch> exit_;
  std::optional<Watch> last_state_;
  std::vector<Rescale> rescales_;
  std::span<float> values_;
  std::vector<float> last_states_;
  std::size_t rows_ = 0;
  bool is_media_ = false;
  /// The step's row for each row of the micro-batch.
  std::vector<std::int32_t> row_numbers_;
  std::vector<float> staging_;
};

}  // namespace baton
