#pragma once

// For a graph that gets real tokens, on the head: its lookups in tables that were not loaded are
// served from the file, from libllama's evaluation callback.

#include <ggml.h>

#include "model/model_file.h"

namespace baton {

/// Call before the node is computed. True if it is such a lookup, which ggml then leaves out.
/// `even_if_held` claims those in loaded tables too, which the kernels may have rearranged.
bool claim_lookup(ggml_tensor& node, bool even_if_held);

/// Call in place of computing a node that was claimed.
void serve_lookup(const ModelFile& model, ggml_tensor& node);

}  // namespace baton
