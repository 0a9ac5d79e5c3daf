#pragma once

// Symbols that libllama exports but whose header it does not install. They are right for the
// build named in model/llama_runtime.h; CMakeLists.txt refuses any other version of ggml.

#include <llama.h>

/// Builds the graph for such a batch without computing it. Valid until the next call.
ggml_cgraph* llama_graph_reserve(llama_context* context, std::uint32_t tokens,
                                 std::uint32_t sequences, std::uint32_t outputs);
