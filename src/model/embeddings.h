#pragma once

#include <span>
#include <vector>

#include "baton/generation.h"
#include "model/model_file.h"

namespace baton {

/// The embedding of each token, one after another. The rows are read from the file, so the table
/// takes none of the process's memory. The tokens must be in the vocabulary.
std::vector<float> look_up_embeddings(const ModelFile& model, std::span<const Token> tokens);

/// What to add to the embedding of a token in the second text of a pair, since libllama takes every
/// token to be in the first. Empty if the model makes no such difference.
std::vector<float> second_segment_offset(const ModelFile& model);

}  // namespace baton
