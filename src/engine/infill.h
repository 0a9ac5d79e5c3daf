#pragma once

#include <vector>

#include "model/vocabulary.h"

namespace baton {

/// The prompt for a gap, as llama-server lays it out. Throws `kInvalidArgument` if the vocabulary
/// has no tokens for filling in the middle.
std::vector<Token> infill_prompt(const Infill& infill, const Vocabulary& vocabulary,
                                 int context_tokens);

}  // namespace baton
