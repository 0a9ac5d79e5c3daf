#include "stage/batch.h"

namespace baton {

std::int32_t decode_rows(llama_context& context, std::span<const Row> rows,
                         std::vector<Token> tokens, bool output_all, float* states) {
  const std::size_t count = rows.size();
  std::vector<llama_pos> positions(count);
  std::vector<llama_seq_id> sequences(count);
  std::vector<llama_seq_id*> sequence_lists(count);
  std::vector<std::int32_t> list_lengths(count, 1);
  std::vector<std::int8_t> outputs(count);
  for (std::size_t i = 0; i < count; ++i) {
    positions[i] = raw(rows[i].position);
    sequences[i] = raw(rows[i].sequence);
    sequence_lists[i] = &sequences[i];
    outputs[i] = rows[i].sampled || output_all ? 1 : 0;
  }
  return llama_decode(&context,
                      {static_cast<std::int32_t>(count), tokens.data(), states, positions.data(),
                       list_lengths.data(), sequence_lists.data(), outputs.data()});
}

bool apply_op(llama_context& context, const CacheOp& op) {
  llama_memory_i* const memory = llama_get_memory(&context);
  const auto cut_to = [&](int length) {
    return llama_memory_seq_rm(memory, raw(op.sequence), length, -1) &&
           llama_memory_seq_pos_max(memory, raw(op.sequence)) == length - 1;
  };
  if (op.kind == CacheOp::Kind::kDrop) return cut_to(0);
  if (op.kind == CacheOp::Kind::kTruncate) return cut_to(op.length);
  if (!cut_to(0)) return false;
  // libllama aborts on copying a part of a sequence, or gets it wrong.
  llama_memory_seq_cp(memory, raw(op.source), raw(op.sequence), -1, -1);
  return op.kind == CacheOp::Kind::kCopy || cut_to(op.length);
}

}  // namespace baton
