#pragma once

#include <span>
#include <vector>

#include "baton/generation.h"
#include "model/model_file.h"

namespace baton {

/// The embedding of each token, one after another. The rows are read from the file, so the table
/// takes none of the process's memory. The tokens must be in the vocabulary.
std::vector<float> look_up_embeddings(const ModelFile& model, std::span<const Token> tokens);

}  // namespace baton
