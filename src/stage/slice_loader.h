#pragma once

#include <llama-cpp.h>

#include "base/file.h"

namespace baton {

/// Loads a GGUF model from bytes that need not be a file. Throws `kBadModel` with the reason.
llama_model_ptr load_model(const ByteSource& source, llama_model_params params);

/// Throws `kBadModel` with the reason, which is mostly a lack of memory.
llama_context_ptr make_context(llama_model& model, const llama_context_params& params);

}  // namespace baton
