#pragma once

#include <llama.h>

#include <cstdint>
#include <span>
#include <vector>

#include "schedule/step.h"

namespace baton {

/// Rows as libllama takes them. The sampled ones give logits; or all do, with `output_all`.
class Batch {
 public:
  Batch(std::span<const Row> rows, bool output_all);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;

  /// Then no row gives logits.
  void drop_outputs() { outputs_.assign(outputs_.size(), 0); }

  /// Either input may be null. The result is valid while the batch and the inputs are.
  llama_batch with(Token* tokens, float* states);

  /// At first the rows' own.
  std::vector<llama_pos> positions;

 private:
  std::vector<llama_seq_id> sequences_;
  std::vector<llama_seq_id*> sequence_lists_;
  std::vector<std::int32_t> list_lengths_;
  std::vector<std::int8_t> outputs_;
};

/// Has libllama compute such a batch. `states` is only for a prediction layer. Returns
/// `llama_decode`'s status.
std::int32_t decode_rows(llama_context& context, std::span<const Row> rows,
                         std::vector<Token> tokens, bool output_all, float* states = nullptr);

/// False if the sequence does not then have the length that the operation gives it. `unused` is how
/// many positions at the end of that have no cell.
bool apply_op(llama_context& context, const CacheOp& op, int unused = 0);

/// Frees the windowed layers' cells but for the sequence's last `window`. libllama reuses old cells
/// by itself only while no other sequence shares them.
void trim_window(llama_context& context, SequenceId sequence, int window);

}  // namespace baton
