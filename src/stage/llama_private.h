#pragma once

// Symbols that libllama and libmtmd export but whose headers they do not install. They are right
// for the build named in model/llama_runtime.h; CMakeLists.txt refuses any other version of ggml.

#include <llama.h>

/// Builds the graph for such a batch without computing it. Valid until the next call.
ggml_cgraph* llama_graph_reserve(llama_context* context, std::uint32_t tokens,
                                 std::uint32_t sequences, std::uint32_t outputs);

/// Reads an image's size from its header, as libmtmd's decoder would. 0 if it cannot.
extern "C" int stbi_info_from_memory(const unsigned char* bytes, int count, int* width, int* height,
                                     int* channels);
