#pragma once

#include "base/composite_source.h"
#include "base/types.h"
#include "model/model_file.h"
#include "model/share.h"

namespace baton {

/// An array in a slice's header: how many bytes of each tensor follow. Absent: all of every tensor.
inline constexpr const char* kHeldBytesKey = "baton.held_bytes";
/// With a number from 0, an array of bytes in a slice's header: the GGUF header of the slice's part
/// of that adapter. Their tensors follow the weights, adapter by adapter.
inline constexpr std::string_view kAdapterKey = "baton.adapter.";

/// What a stage needs of a model: a GGUF header that describes every layer, so that libllama builds
/// the whole model's graph, followed by the weights of only some layers. Only the header is made;
/// the weights are read from the model's file, which must outlive the slice.
///
/// There is no tokenizer. The tables that are looked up by token are left out, since the head reads
/// their rows from the file; only the whole model keeps its embeddings.
class Slice final : public CompositeSource {
 public:
  /// A slice that gives no logits claims a vocabulary of `step_rows` tokens, since libllama keeps
  /// room for logits regardless, and a stage feeds it row numbers as token ids.
  ///
  /// With a `share` it is that thin model, less any prediction layers. Rows of zeros fill its
  /// output layer up to `step_rows`.
  Slice(const ModelFile& model, LayerRange layers, int step_rows,
        const std::optional<Share>& share = std::nullopt);
  /// All the layers.
  Slice(const ModelFile& model, int step_rows) : Slice(model, {0, model.layers()}, step_rows) {}
};

}  // namespace baton
