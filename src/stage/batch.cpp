#include "stage/batch.h"

#include "llama/internals.h"
#include "llama/memory.h"

namespace baton {

Batch::Batch(std::span<const Row> rows, bool output_all)
    : positions(rows.size()),
      sequences_(rows.size()),
      sequence_lists_(rows.size()),
      list_lengths_(rows.size(), 1),
      outputs_(rows.size()) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    positions[i] = raw(rows[i].position);
    sequences_[i] = raw(rows[i].sequence);
    sequence_lists_[i] = &sequences_[i];
    outputs_[i] = rows[i].sampled || output_all ? 1 : 0;
  }
}

llama_batch Batch::with(Token* tokens, float* states) {
  return {static_cast<std::int32_t>(outputs_.size()),
          tokens,
          states,
          positions.data(),
          list_lengths_.data(),
          sequence_lists_.data(),
          outputs_.data()};
}

std::int32_t decode_rows(llama_context& context, std::span<const Row> rows,
                         std::vector<Token> tokens, bool output_all, float* states) {
  return llama_decode(&context, Batch(rows, output_all).with(tokens.data(), states));
}

bool apply_op(llama_context& context, const CacheOp& op, int unused) {
  llama_memory_i* const memory = llama_get_memory(&context);
  const auto cut_to = [&](int length) {
    return llama_memory_seq_rm(memory, raw(op.sequence), length, -1) &&
           llama_memory_seq_pos_max(memory, raw(op.sequence)) ==
               (length > 0 ? length - 1 - unused : -1);
  };
  if (op.kind == CacheOp::Kind::kKeep) {
    const MemoryParts parts = memory_parts(context);
    for (llama_memory_i* const other : {parts.window, parts.states})
      llama_memory_seq_rm(other, raw(op.sequence), -1, -1);
    return llama_memory_seq_rm(parts.rows != nullptr ? parts.rows : memory, raw(op.sequence),
                               op.length, -1);
  }
  if (op.kind == CacheOp::Kind::kDrop) return cut_to(0);
  if (op.kind == CacheOp::Kind::kTruncate) return cut_to(op.length);
  if (!cut_to(0)) return false;
  // libllama aborts on copying a part of a sequence, or gets it wrong.
  llama_memory_seq_cp(memory, raw(op.source), raw(op.sequence), -1, -1);
  finish_copies(context);
  return op.kind == CacheOp::Kind::kCopy || cut_to(op.length);
}

void trim_window(llama_context& context, SequenceId sequence, int window) {
  llama_memory_i* const cache = memory_parts(context).window;
  const llama_pos first = llama_memory_seq_pos_max(cache, raw(sequence)) + 1 - window;
  if (first > llama_memory_seq_pos_min(cache, raw(sequence)))
    llama_memory_seq_rm(cache, raw(sequence), 0, first);
}

}  // namespace baton
