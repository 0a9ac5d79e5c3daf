#pragma once

#include <llama.h>

#include <cstdint>
#include <span>
#include <vector>

#include "stage/step.h"

namespace baton {

/// Has libllama compute the rows, of which the sampled ones give logits; or all do, with
/// `output_all`. `states` is only for a prediction layer. Returns `llama_decode`'s status.
std::int32_t decode_rows(llama_context& context, std::span<const Row> rows,
                         std::vector<Token> tokens, bool output_all, float* states = nullptr);

/// False if the sequence does not then have the length that the operation gives it.
bool apply_op(llama_context& context, const CacheOp& op);

}  // namespace baton
